"""The `symbol` commands."""
