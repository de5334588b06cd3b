"""What can be done to a dataset before, or beside, any algorithm's training."""
