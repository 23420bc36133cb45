"""Opening a bundle's config, deciding whether to trust it, and what MONAI's runner needs on top."""
