"""Nodes from PBS Professional or OpenPBS."""
