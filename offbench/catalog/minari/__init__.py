"""Minari's folder of datasets, and writing to it."""
