"""ASE's databases: SQLite, JSON and LMDB."""
