"""Labelled parsing of new text: DIORA's trees, and a name for the cluster of each bracket."""
