"""The suites and the result record."""
