"""Reading comprehension: the answer is a span of the context."""
