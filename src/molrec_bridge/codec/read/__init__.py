"""Reading a sequence of frames, in either layout."""
