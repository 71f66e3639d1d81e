"""A DAG as a picture."""
