"""Each fine-tuning head and each pre-training objective, described once."""
