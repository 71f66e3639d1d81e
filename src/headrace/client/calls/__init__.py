"""Python callables as jobs."""
