"""Structure files that no program owns, which may hold several models or molecules."""
