"""Jobs, jobspecs, resources and orders, as values that every other package shares. No I/O."""
