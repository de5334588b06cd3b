"""A user's file in, a dataset out: container, layout, checks, episodes."""
