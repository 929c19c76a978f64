"""Supervised evaluation: tasks, and the classifiers that are trained on frozen vectors."""
