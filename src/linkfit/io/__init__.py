"""Reading data files, whole or in chunks, and rows that stay on disk or on a Dask cluster."""
