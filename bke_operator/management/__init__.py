"""The management cluster: the BKE objects, and what the operator keeps beside them."""
