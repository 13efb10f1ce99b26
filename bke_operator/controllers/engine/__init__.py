"""Running an operation on one worker. `runner.py` tells how. Nothing here names an operation."""
