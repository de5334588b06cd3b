"""Loading a policy, and playing episodes with it."""
