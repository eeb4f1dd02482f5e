"""Running the same kernels on a Dask cluster. Dask schedules and moves the data; each task uses one thread."""
