"""All that the server and the simulator may do with the core: its commands and queries."""
