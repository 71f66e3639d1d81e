"""The life of the instance: ownership of its state, start, stop, backup and purging."""
