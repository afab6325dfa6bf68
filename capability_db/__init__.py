"""Data: what each target can do, and what is known about it besides."""
