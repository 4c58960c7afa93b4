"""Fine-tuning with a teacher and unlabelled text. Start reading at `driver.run`."""
