"""The demo's default text."""


def python_prose() -> str:
    """The paragraphs of Python's own reference, each once, with a blank line between topics."""
    from pydoc_data.topics import topics

    seen: set[str] = set()
    documents = []
    for _, topic in sorted(topics.items()):
        blocks = (" ".join(block.split()) for block in topic.split("\n\n"))
        prose = (b for b in blocks if len(b) > 60 and sum(map(str.isalpha, b)) > 0.65 * len(b))
        if fresh := [block for block in dict.fromkeys(prose) if block not in seen]:
            seen.update(fresh)
            documents.append("\n".join(fresh))
    return "\n\n".join(documents) + "\n"
