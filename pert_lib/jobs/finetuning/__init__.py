"""Fine-tuning, for every task. `driver` is the way in."""
