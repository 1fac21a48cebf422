"""Operators whose every output element depends on the inputs' elements at its place."""
