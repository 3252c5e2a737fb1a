"""Indexing an archive: finding its scans, locating organs in each on Dask, and the table and page."""
