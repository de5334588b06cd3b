"""Published datasets, made again by their recipes. Nothing here imports torch."""
