"""What the manager, the agent and the client all need from the operating system."""
