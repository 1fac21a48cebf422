"""SINGA's conventions, spelled in the engine's operators.

Each function takes arrays or graph entries alike, so one spelling serves raw tensors, gradients and traced graphs.
"""
