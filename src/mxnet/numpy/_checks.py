"""Refusing the settings that only NumPy has."""


def check_order(order: str, accepted: str = "C") -> None:
    """Refuse any layout in memory but C's. For a copy of an array, `"K"` and `"A"` mean that too."""
    if order not in list(accepted):
        raise NotImplementedError(f"arrays are always in C order, so order={order!r} is not supported.")


def check_cast(order: str | None, casting: str, subok: bool) -> None:
    """Refuse the settings of `astype` that only NumPy has."""
    if order not in (None, "K", "C") or casting != "unsafe" or not subok:
        raise ValueError("astype supports only order 'K' or 'C', casting='unsafe' and subok=True.")
