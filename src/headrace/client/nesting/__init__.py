"""Instances within jobs."""
