"""Running a whole suite."""
