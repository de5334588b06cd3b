"""What a container's arrays mean: their shapes, and the conventions of other libraries."""
