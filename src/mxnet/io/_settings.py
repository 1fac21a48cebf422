"""The keyword arguments of the iterators over files. Like an operator's attributes, they may be given as text."""

import dataclasses
import warnings
from typing import Any, TypeVar

from relight._engine import REQUIRED, ArgumentError, Attribute

_Group = TypeVar("_Group")


class Arguments:
    """Deals the arguments of a call out to dataclasses, whose fields say what is expected."""

    def __init__(self, iterator: str, given: dict[str, Any]) -> None:
        self._iterator, self._given, self._unused = iterator, given, set(given)

    def take(self, group: type[_Group], **defaults: Any) -> _Group:
        """Make a dataclass from the arguments that it has fields for."""
        values = {}
        for field in dataclasses.fields(group):  # type: ignore[arg-type]
            default = defaults.get(field.name, REQUIRED if field.default is dataclasses.MISSING else field.default)
            if self._given.get(field.name) is not None:
                attribute = Attribute.from_annotation(field.name, field.type, default)
                values[field.name] = attribute.parse(self._given[field.name])
            elif default is REQUIRED:
                raise ArgumentError(f"{self._iterator} needs the argument {field.name}.")
            else:
                values[field.name] = default
        self._unused -= values.keys()
        return group(**values)

    def finish(self, depth: int = 1) -> None:
        """Warn of the arguments that nobody took. MXNet said nothing, so working programs have misspelt ones."""
        if self._unused:
            names = ", ".join(sorted(self._unused))
            warnings.warn(f"{self._iterator} has no use for these arguments: {names}.", stacklevel=2 + depth)


def require(condition: bool, message: str) -> None:
    """Refuse arguments that do not meet a condition."""
    if not condition:
        raise ArgumentError(message)


@dataclasses.dataclass(frozen=True)
class Part:
    """Which share of a file is read."""

    num_parts: int = 1
    part_index: int = 0

    def __post_init__(self) -> None:
        require(0 <= self.part_index < self.num_parts, f"there is no part {self.part_index} of {self.num_parts}.")

    def of(self, count: int) -> slice:
        """Return this share of `count` things. Shares differ by one at most."""
        return slice(count * self.part_index // self.num_parts, count * (self.part_index + 1) // self.num_parts)

    def rounded_up(self, count: int, multiple: int = 1) -> slice:
        """Return this share, if all but the last have the same size, which is a multiple of something."""
        size = -(-count // (self.num_parts * multiple)) * multiple
        return slice(min(size * self.part_index, count), min(size * (self.part_index + 1), count))
