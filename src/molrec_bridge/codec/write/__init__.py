"""Writing a sequence of frames: its schema, and the writers of its columns."""
