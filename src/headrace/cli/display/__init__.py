"""How commands show jobs, events and output."""
