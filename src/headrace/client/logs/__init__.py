"""A job's output, wherever it is: `pages` reads it from a cursor, and `lines` follows it."""
