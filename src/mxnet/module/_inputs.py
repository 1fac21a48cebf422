"""Checking the names and shapes by which users describe a module's inputs."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from mxnet.io import DataDesc
from mxnet.symbol import Symbol

#: `DataDesc`s, or `(name, shape)` pairs.
Shapes = Sequence[Any]


def described(shapes: Shapes) -> list[DataDesc]:
    """Return a `DataDesc` for each input."""
    return [each if isinstance(each, DataDesc) else DataDesc(*each) for each in shapes]


def with_shape(desc: DataDesc, shape: Iterable[int]) -> DataDesc:
    """Describe the same input in another shape."""
    return DataDesc(desc.name, tuple(shape), desc.dtype, desc.layout)


def check_labels_arrive(symbol: Symbol, label_names: Sequence[str], label_shapes: Shapes | None) -> None:
    """Refuse labels under a wrong name, with which a module would learn from the zeros in its own label arrays."""
    given, arguments = [each[0] for each in label_shapes or ()], symbol.list_arguments()
    unfed = [name for name in label_names if name in arguments and name not in given]
    if unfed and set(given).difference(arguments):
        raise ValueError(
            f"the symbol trains on the labels {unfed}, but label_shapes describes {given}. "
            "Give the iterator's labels the symbol's names."
        )


# Programs that define their own modules import the rest from `base_module`.


def _check_input_names(symbol: Symbol, names: Sequence[str], typename: str, throw: bool) -> None:
    arguments = symbol.list_arguments()
    if unknown := set(names).difference(arguments):
        likely = [name for name in arguments if not name.endswith(("_weight", "_bias", "_gamma", "_beta"))]
        _complain(
            f"{typename}_names has {sorted(unknown)}, which the symbol does not take. "
            f"Besides weights, it takes {likely!r:.500}.",
            throw,
        )


def _check_names_match(data_names: Sequence[str], data_shapes: Shapes, name: str, throw: bool) -> None:
    given = [each[0] for each in data_shapes]
    if sorted(given) != sorted(data_names):
        _complain(f"{name}_shapes describes {given}, but the module's {name}_names are {list(data_names)}.", throw)


def _parse_data_desc(
    data_names: Sequence[str], label_names: Sequence[str], data_shapes: Shapes, label_shapes: Shapes | None
) -> tuple[list[DataDesc], list[DataDesc] | None]:
    _check_names_match(data_names, data_shapes, "data", throw=True)
    if label_shapes:  # Prediction needs no labels.
        _check_names_match(label_names, label_shapes, "label", throw=False)
    return described(data_shapes), None if label_shapes is None else described(label_shapes)


def _complain(message: str, throw: bool) -> None:
    if throw:
        raise ValueError(message)
    warnings.warn(message, stacklevel=4)
