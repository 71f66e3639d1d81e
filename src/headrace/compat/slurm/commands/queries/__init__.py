"""What the commands that look at jobs and nodes have in common."""
