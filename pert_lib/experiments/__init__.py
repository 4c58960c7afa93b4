"""Many runs in one command: the tables of the paper, and comparisons on the user's own data."""
