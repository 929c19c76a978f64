"""Training DIORA on plain sentences. Importing this package or its recipes does not import torch."""
