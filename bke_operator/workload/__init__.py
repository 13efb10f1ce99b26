"""The cluster that is being scaled."""
