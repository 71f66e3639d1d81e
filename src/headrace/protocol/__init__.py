"""The messages between clients, the manager and agents."""
