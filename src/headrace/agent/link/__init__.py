"""The agent's link to the manager, and the spool that holds reports until they are committed."""
