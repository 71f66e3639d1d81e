"""The `compat` commands."""
