"""Unsupervised evaluation: the clustering protocol of Drozdov et al. (2019)."""
