"""Labelled sets: one small reader per layout, each yielding case records."""
