"""Nodes from a Ray cluster."""
