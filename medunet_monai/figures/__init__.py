"""Pictures for people: previews, comparisons and training curves."""
