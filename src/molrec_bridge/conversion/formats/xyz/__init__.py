"""The XYZ family."""
