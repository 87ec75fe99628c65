"""Reading what is intact of a damaged record, and listing the rest."""
