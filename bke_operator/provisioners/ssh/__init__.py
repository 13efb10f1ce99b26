"""Real hosts, reached over SSH."""
