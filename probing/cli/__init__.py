"""What the commands share: flags, error handling and the `phrase-probe` entry point."""
