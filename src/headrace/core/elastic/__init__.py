"""Jobs that grow and shrink while they run."""
