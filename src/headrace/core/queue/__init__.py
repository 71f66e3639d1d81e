"""Pending jobs: their order, their way to the scheduler, and why they wait."""
