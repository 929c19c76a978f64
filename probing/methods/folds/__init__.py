"""Nested cross-validation of the linear probe, for data that is too small for one split."""
