"""What turns a plan into a worker: real hosts over SSH, or fake Nodes."""
