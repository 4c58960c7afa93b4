"""From documents to serialised examples: the work that is done on each chunk."""
