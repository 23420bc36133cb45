"""Label files in every form, read as named classes on a scan's grid. `read.read_labels` is the way in."""
