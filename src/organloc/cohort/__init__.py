"""Indexing an archive: finding its scans, locating organs in each, and the table and page."""
