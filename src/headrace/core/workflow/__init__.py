"""Dependencies, symbols and DAGs. The scheduler never hears of a job that waits here."""
