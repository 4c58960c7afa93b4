"""The fine-tuning tasks, a package each. A package's `task.py` is the place to start reading."""
