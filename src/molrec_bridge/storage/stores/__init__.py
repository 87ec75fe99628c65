"""Where a record's bytes lie: a folder, a zip or a server."""
