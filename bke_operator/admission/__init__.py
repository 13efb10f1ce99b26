"""What may be stored. The rules are pure functions; `review` adds what needs the cluster."""
