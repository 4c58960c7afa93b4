"""The tables of the paper. `job` is the way in."""
