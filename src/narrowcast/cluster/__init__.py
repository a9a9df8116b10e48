"""Drivers that run an operation on a Dask cluster."""
