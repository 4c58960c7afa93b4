"""Many runs in one command. A `grid` lists them, by model, workload and seed. `runner` does them.

`paper/` makes a grid and a report for a table of the paper, and `comparison/` for a user's data.
"""
