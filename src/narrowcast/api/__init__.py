"""The public functions that pick a driver: memory, files or a cluster."""
