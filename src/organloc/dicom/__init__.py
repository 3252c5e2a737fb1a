"""All DICOM: series in, from files, archives or memory; data sets out."""
