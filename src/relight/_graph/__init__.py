"""Graphs of operator calls: their nodes, traversal, rewriting and inference."""
