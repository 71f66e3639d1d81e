"""The SQLite database: schema, migrations, writes and queries."""
