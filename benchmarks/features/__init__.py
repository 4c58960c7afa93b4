"""Times every feature, start-up included, beside transformers or sentence-transformers."""
