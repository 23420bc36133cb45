"""DICOM: sorting files into series, reading them, and writing results that refer to them."""
