"""Sections other than the trajectory: documents, frames and arrays."""
