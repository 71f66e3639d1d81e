"""The `job` commands."""
