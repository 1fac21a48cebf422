"""SINGA's checkpoints."""
