"""Reads an instance into plain values, which any view can draw."""
