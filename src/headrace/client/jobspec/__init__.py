"""Builds jobspecs from options and files."""
