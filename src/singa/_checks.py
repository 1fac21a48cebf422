"""The errors that SINGA's programs expect."""


def require(condition: object, message: str) -> None:
    """Raise the `AssertionError` by which SINGA refuses an argument, even under `python -O`."""
    if not condition:
        raise AssertionError(message)
