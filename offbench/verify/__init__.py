"""Tiny tasks with known answers, which show what an algorithm can and cannot do."""
