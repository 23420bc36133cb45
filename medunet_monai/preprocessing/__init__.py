"""From scans to the slices that a network sees, in training and inference alike."""
