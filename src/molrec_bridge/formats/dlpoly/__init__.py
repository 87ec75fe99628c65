"""DL_POLY's files."""
