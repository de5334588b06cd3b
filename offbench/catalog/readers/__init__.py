"""One module for each file format. Nothing after a reader knows the format."""
