"""Which nodes there are, and what their agents report."""
