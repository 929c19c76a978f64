"""Bracket scoring: predicted trees against gold ones."""
