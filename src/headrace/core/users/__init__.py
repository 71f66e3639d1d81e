"""Fairness between users: their shares of the machine, and the limits on each."""
