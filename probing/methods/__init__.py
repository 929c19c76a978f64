"""The two ways to evaluate phrase vectors: probes, and clustering."""
