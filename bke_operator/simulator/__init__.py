"""The kubelet of fake Nodes.

Four loops, wired in `run`: `leases` decides which Nodes are ours, `nodes` and `pods` report their
status, and `stages` says which Stage objects are played. What they write is decided by the pure
functions of `node_status`, `pod_status`, `resize` and `stage`.
"""
