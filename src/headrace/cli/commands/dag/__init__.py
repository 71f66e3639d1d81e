"""The `dag` commands. A name means your latest DAG of that name."""
