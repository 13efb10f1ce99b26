"""A thin Kubernetes client, and the parts that every control loop is made of."""
