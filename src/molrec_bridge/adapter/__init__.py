"""What the adapter of any host needs."""
