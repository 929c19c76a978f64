"""Voting and distilling: teachers parse raw text, and one DIORA learns from the trees that they agree on."""
