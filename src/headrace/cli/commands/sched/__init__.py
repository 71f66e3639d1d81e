"""The `sched` commands."""
