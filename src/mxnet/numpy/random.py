"""Random numbers, as `numpy.random` has them."""

__all__: list[str] = []
