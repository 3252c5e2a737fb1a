"""DICOMweb (PS3.18): finding, fetching and storing.

Nothing here is imported until a user gives an address.
"""
