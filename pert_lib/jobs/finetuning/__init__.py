"""Fine-tuning, for every task. Start reading at `driver.run`."""
