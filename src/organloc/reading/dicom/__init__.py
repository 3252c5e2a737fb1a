"""DICOM series, from files to voxels."""
