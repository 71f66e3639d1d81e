"""The manager's side of its clients: connections, access, quotas, and running handlers."""
