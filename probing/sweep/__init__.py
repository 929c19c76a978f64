"""Running many evaluations: what to run, in which groups, and where."""
