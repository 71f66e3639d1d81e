"""Jobs that change their size, give way to others, or keep to times."""
