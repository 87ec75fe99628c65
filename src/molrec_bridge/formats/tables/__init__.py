"""Tables of series that belong to no one engine's files."""
