"""The public core: records, their reader and their writer."""
