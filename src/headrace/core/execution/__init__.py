"""An attempt from its grant to its release: dispatch, reports, prefetch."""
