"""A native library's functions, structs and enums as ctypes, built from its own description. See native/base/abi.h."""

import ctypes
import json
import re
from _ctypes import CFuncPtr
from enum import IntEnum
from pathlib import Path
from typing import Any, ClassVar, cast

_STALE = "If it was built from other sources than this Relight's, install Relight again."


class _Struct(ctypes.Structure):
    """A struct that is given all of its fields, by name."""

    _names: ClassVar[frozenset[str]]

    def __init__(self, **fields: Any) -> None:
        if fields.keys() != self._names:
            missing, unknown = sorted(self._names - fields.keys()), sorted(fields.keys() - self._names)
            raise TypeError(
                f"The native library's {type(self).__name__} needs {missing}, and has no {unknown}. {_STALE}"
            )
        super().__init__(**fields)


class Library:
    """Has an attribute for each function, struct and enum that the library describes."""

    def __init__(self, path: Path) -> None:
        """Raise `OSError` if the library cannot be used."""
        self.path = path
        describe = getattr(ctypes.CDLL(str(path)), "relight_describe", None)
        if describe is None:
            raise OSError(f"{path} does not describe its functions. {_STALE}")
        describe.restype, describe.argtypes = ctypes.c_size_t, [ctypes.c_void_p, ctypes.c_size_t]
        text = ctypes.create_string_buffer(describe(None, 0))
        describe(text, len(text))
        self._entries: dict[str, list[Any]] = json.loads(text.raw)
        self._prototypes: dict[tuple[Any, ...], Any] = {}
        for name in self._entries:
            self._define(name)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"The native library {self.path} has no {name}. {_STALE}")

    def _define(self, name: str) -> Any:
        """Return an entry's attribute, which is made first if need be: entries name each other in any order."""
        if name not in vars(self):
            match self._entries[name]:
                case ["function", address, signature]:
                    value = self._type(signature)(address)
                case ["struct", names, size, alignment, *members]:
                    value = self._struct(name, _split(names), size, alignment, members)
                case ["enum", names]:  # kNoMemory is NO_MEMORY.
                    words = [re.sub(r"\B(?=[A-Z])", "_", each[1:]).upper() for each in _split(names)]
                    value = cast(Any, IntEnum)(name, words, start=0)
            setattr(self, name, value)
        return vars(self)[name]

    def _struct(self, name: str, names: list[str], size: int, alignment: int, members: list[Any]) -> Any:
        fields = [(field, self._type(kind)) for field, (_, kind) in zip(names, members, strict=True)]
        struct: Any = type(name, (_Struct,), {"_fields_": fields, "_names": frozenset(names)})
        layout = ctypes.sizeof(struct), ctypes.alignment(struct), [getattr(struct, field).offset for field in names]
        if layout != (size, alignment, [offset for offset, _ in members]):
            raise OSError(f"ctypes does not lay out {name} as {self.path} does. Are its members listed in order?")
        return struct

    def _type(self, description: list[Any]) -> Any:
        match description:
            case ["void"]:
                return None
            case ["address"]:
                return ctypes.c_void_p
            case ["number", name]:
                return getattr(ctypes, f"c_{name}")
            case ["array", length, item]:
                return self._type(item) * length
            case ["struct", name]:
                return self._define(name)
            case ["pointer", name]:
                return ctypes.POINTER(self._define(name))
            case ["function", *parts]:
                return self._prototype(*map(self._type, parts))
        raise OSError(f"{self.path} describes an unknown type, {description}. {_STALE}")

    def _prototype(self, *types: Any) -> Any:
        if types not in self._prototypes:
            # CFUNCTYPE sets a flag that lets extra arguments through, as if every function were variadic.
            attributes = {"_restype_": types[0], "_argtypes_": types[1:], "_flags_": 0}
            self._prototypes[types] = type("Function", (CFuncPtr,), attributes)
        return self._prototypes[types]


def _split(names: str) -> list[str]:
    split = [name.strip() for name in names.split(",")]
    if not all(map(str.isidentifier, split)):
        raise OSError(f"A native struct or enum must list plain names, not {names!r}.")
    return split
