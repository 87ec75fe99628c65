"""Moving a record to a more general layout, with the content that we do not know."""
