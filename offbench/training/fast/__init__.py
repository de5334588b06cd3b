"""Faster ways to take the same update: one compiled graph on CPU, one CUDA graph on GPU."""
