"""Only for the calls that version 0.1 stored; see `headrace.entry`."""
