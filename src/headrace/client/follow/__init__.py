"""Follows jobs and the journal as they change, through restarts of the manager."""
