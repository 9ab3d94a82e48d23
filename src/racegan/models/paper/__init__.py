"""The `paper` preset's networks."""
