"""Checks the paper's claims about PERT on small models, which are all trained alike."""
