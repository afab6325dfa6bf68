"""Data: feature macros, rule packs and build-system hooks."""
