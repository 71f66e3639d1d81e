"""The life cycle of jobs: inputs in, events and effects out. No I/O and no clock."""
