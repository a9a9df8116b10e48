"""Drivers that run an operation over files, a chunk at a time."""
