"""The steps of a conversion. Each takes frames and yields frames."""
