"""The agent process: it runs tasks on one node."""
