"""Structure files that may hold several models or molecules."""
