"""`make bench`: the operator against its baselines. `docs/performance.md` explains the measures."""
