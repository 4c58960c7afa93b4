"""Shards of records on disk, and the batches that are read from them."""
