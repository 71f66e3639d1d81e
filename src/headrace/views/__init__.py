"""What `jobs`, `top` and `report` show, gathered once, and the ways to draw it."""
