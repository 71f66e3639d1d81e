"""Finds a manager, starts one if need be, and keeps connections to it."""
