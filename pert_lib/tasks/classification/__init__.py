"""Whole texts and pairs of texts: a class, several labels, or a score for each."""
