"""Operators that make, move, select, join and reduce elements."""
