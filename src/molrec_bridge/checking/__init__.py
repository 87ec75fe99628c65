"""Going over a whole record: to list what is wrong with it, or to save what is intact."""
