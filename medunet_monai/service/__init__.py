"""The DICOM node: scans arrive by network or in a watched folder, and results go back to an archive."""
