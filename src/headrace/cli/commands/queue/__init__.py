"""The `queue` commands."""
