"""The `resource` commands."""
