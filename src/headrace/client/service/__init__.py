"""An instance as a systemd service: its unit file, and the process that the unit runs."""
