"""Runs the core and the scheduler on virtual time."""
