"""Finds damage to the database and mends it. `repair.py` ties the steps together."""
