"""Giving methods to a type that was written in C, which Python does not allow."""

import ctypes
from collections.abc import Mapping
from typing import Any

_IMMUTABLE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
#: In CPython's `PyTypeObject`, `tp_flags` follows the object's header and 19 fields that are as wide as a pointer.
_FLAGS_OFFSET = object.__basicsize__ + 19 * ctypes.sizeof(ctypes.c_void_p)


def set_methods(kind: type, methods: Mapping[str, Any]) -> None:
    """Unlock a type for as long as `setattr` takes, so that Python itself updates its slots, caches and subclasses."""
    flags = ctypes.c_ulong.from_address(id(kind) + _FLAGS_OFFSET)
    if flags.value != kind.__flags__:
        raise RuntimeError(
            f"legacy mode cannot change {kind.__name__}, since this Python lays types out unlike CPython."
        )
    lock = flags.value & _IMMUTABLE
    flags.value &= ~_IMMUTABLE
    try:
        for name, method in methods.items():
            setattr(kind, name, method)
    finally:
        flags.value |= lock
