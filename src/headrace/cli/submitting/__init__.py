"""What `submit`, `run` and `bulksubmit` share."""
