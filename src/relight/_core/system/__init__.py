"""Locks, the heap, and the settings of the process and of PyTorch. Nothing here knows of arrays."""
