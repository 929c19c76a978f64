"""The paper's ablations of DIORA: which models to train, how each is scored, and the files that show it."""
