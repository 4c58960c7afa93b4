"""From files of text to documents."""
