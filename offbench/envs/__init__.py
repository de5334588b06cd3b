"""Building evaluation environments, and the adapters that stand in for D4RL's."""
