"""Samplers that NumPy lacks."""

__all__: list[str] = []
