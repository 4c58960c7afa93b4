"""A tag for every word: what named entities and word order recovery have in common."""
