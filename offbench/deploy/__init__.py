"""Using policies outside training."""
