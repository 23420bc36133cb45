"""Bundles: writing, finding, checking, running and sharing them."""
