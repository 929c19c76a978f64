"""Another name for bracket scoring, which is in `probing.bracketing`."""
