"""Vocabularies, and finding words in a text."""
