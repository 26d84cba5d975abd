"""Reads PTX text. It knows the syntax, and nothing of what instructions mean."""
