"""Connects the user's terminal to a job, or to a program that runs in an instance."""
