"""The standard streams of a job's tasks."""
