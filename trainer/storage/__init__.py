"""The state folder: its lock, its database and its weight files. All SQL is here."""
