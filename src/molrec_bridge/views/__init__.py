"""Other ways to look at a record: xarray, plots and statistics."""
