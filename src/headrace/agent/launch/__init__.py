"""Starts tasks, and decides when they can start.

A `Program` holds what a template's jobs share, and a `Placement` what each task of one launch gets.
`Preparation` turns those into a `Starter`, which opens the job's files and calls `spawn`, on a
worker thread.
"""
