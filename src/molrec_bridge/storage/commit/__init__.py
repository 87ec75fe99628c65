"""Changing a record safely: its workspace, its journal and its owner."""
