"""Finds damage to the database and repairs it. `repair.py` runs these steps in order:

1. `inspection` looks at the files, with `wal` and `pages`, before SQLite may change them.
2. If they are damaged, `salvage` copies every readable row into a new database.
3. `losses` works out what is missing there, and `jobs` holds or ends the jobs that it affects.
4. `projections` replays all jobs, and rebuilds the tables that follow from their events.
"""
