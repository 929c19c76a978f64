"""From spans to vectors: in chunks, checked, cached, and held in memory or on disk."""
