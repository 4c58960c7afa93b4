"""Word order recovery (paper, section 4.6), on made errors or real ones."""
