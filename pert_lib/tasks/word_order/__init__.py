"""Word order recovery (paper, section 4.6), on synthetic errors or real ones."""
