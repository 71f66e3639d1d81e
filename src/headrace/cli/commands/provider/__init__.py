"""The `provider` commands."""
