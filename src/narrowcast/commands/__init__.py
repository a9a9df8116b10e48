"""A module for each command: a Python function that returns a record."""
