"""Small text formats: ids, idsets, hostlists, durations, sizes, counts and tables. No I/O."""
