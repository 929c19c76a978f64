"""Every encoder that a command can name: the baselines, DIORA, and the user's own."""
