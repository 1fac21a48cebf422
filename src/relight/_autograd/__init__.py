"""Differentiation: one reverse walk, which serves both the tape and gradient graphs."""
