"""The inside-outside chart: its layout, the two passes with their gradients, and the finished chart."""
