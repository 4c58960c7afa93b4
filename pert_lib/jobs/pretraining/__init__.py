"""Pre-training: from text or records, with a recipe that is chosen where none is given."""
