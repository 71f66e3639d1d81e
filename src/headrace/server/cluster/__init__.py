"""The manager's side of its agents, and the nodes that providers bring."""
