"""Arguments that several commands take: filters of jobs, patterns and times."""
