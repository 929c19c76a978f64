"""Stored evaluations: the truth of which every table is a view."""
