"""Running a pass over chunks, on threads or on Dask."""
