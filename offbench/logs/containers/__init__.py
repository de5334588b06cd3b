"""File formats. Each gives named arrays, and knows nothing of what they mean."""
