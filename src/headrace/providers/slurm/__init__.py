"""Nodes from Slurm."""
