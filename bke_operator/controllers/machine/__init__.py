"""Cluster API's Machines. Each gets a host from a pool, and an ordinary BKENode for it.

Cluster API only counts. Draining, repairing and upgrading stay with the BKENode, under the same
rules as for any other worker.
"""
