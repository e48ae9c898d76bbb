"""The state directory and its SQLite database: tables, outbox, retention, recovery and backups."""
