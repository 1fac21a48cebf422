"""Linear algebra, as `numpy.linalg` has it."""

__all__: list[str] = []
