"""Where bundles come from and are kept: a hub, a zip, and the cache of both."""
