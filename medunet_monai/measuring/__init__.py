"""What a label map says about its scan: sizes, intensities and signs that it is wrong."""
