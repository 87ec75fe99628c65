"""Amber's files."""
