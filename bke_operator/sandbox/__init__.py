"""A real control plane, the operator and bare hosts, all on one machine.

There is no daemon. A sandbox is a folder and the processes that carry its mark, so any later
command, or a test, picks it up with `lifecycle.Sandbox.open()`.
"""
