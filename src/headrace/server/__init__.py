"""The manager process: it runs the core on real time."""
