"""Our speed beside a peer's, on the same work and in the same run. See docs/results/."""
