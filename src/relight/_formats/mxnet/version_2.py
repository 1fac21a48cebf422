"""The nodes that MXNet 2.0 exports, in MXNet 1.9.1's operators. Saved again, the graph is one of 1.9.1's."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from relight._core.ops import registry
from relight._core.ops.attributes import REQUIRED, Attribute, to_text
from relight._core.types.errors import FormatError, UnsupportedError
from relight._graph.build import is_annotation, make_node
from relight._graph.graph import Entry, Node

VERSION = 20000

_Text = dict[str, str]
#: Adds a node, given its operator, its inputs and its attributes.
_Add = Callable[..., Entry]

_MOVED = "all any atleast_1d atleast_2d atleast_3d copy cumsum diag diagflat diagonal dot max min moveaxis prod roll"
_OPERATORS = {f"_npi_{name}": f"_np_{name}" for name in [*_MOVED.split(), "squeeze", "sum", "trace", "transpose"]} | {
    "_npi_advanced_indexing_multiple": "gather_nd",
    "_npi_repeats": "_np_repeat",
    "_npx_deformable_convolution": "_contrib_DeformableConvolution",
    "_npx_modulated_deformable_convolution": "_contrib_ModulatedDeformableConvolution",
    "_sample_categorical": "_sample_multinomial",
}
_ATTRIBUTES = {"constant_values": "constant_value", "decimal": "decimals", "is_ascend_s": "is_ascend"}
#: These operators share their attributes with others in 2.0, and do not read the ones that are listed.
_UNREAD = {
    "Pooling": "output_size",
    "_contrib_AdaptiveAvgPooling2D": "kernel pool_type global_pool cudnn_off pooling_convention stride pad p_value "
    "count_include_pad layout",
    "_npi_dstack": "dim",
    "_npi_hstack": "dim",
    "_npi_insert_scalar": "start stop step",
    "_npi_insert_slice": "int_ind",
    "_npi_insert_tensor": "start stop step int_ind",
}
#: A number is written once for each of these types, and `value_type` says which of them counts.
_NUMBER_TYPES = "int", "uint", "double"
_NUMBERS = {"value": "{}_value", "start": "start_{}", "stop": "stop_{}"}
_LOWEST = -3e38


def respelled(operator: str, text: _Text) -> tuple[str, _Text]:
    """Return the name and the attributes that an operator had in 1.9.1."""
    unread = _UNREAD.get(operator, "").split()
    text = {_ATTRIBUTES.get(key, key): value for key, value in text.items() if key not in unread}
    if "value_type" in text:
        if (code := _pop(text, "value_type", int)) not in range(len(_NUMBER_TYPES)):
            raise FormatError(f"there is no value_type {code}.")
        for name, pattern in _NUMBERS.items():
            if (value := [text.pop(pattern.format(kind), None) for kind in _NUMBER_TYPES][code]) is not None:
                text[name] = value
    if operator == "_npi_repeats":
        if len(repeats := _pop(text, "repeats", tuple[int, ...])) != 1:
            raise UnsupportedError("Relight cannot repeat each element its own number of times in a graph.")
        text["repeats"] = str(repeats[0])
    if operator == "Activation" and text.get("act_type") in ("mish", "log_sigmoid"):
        operator = text.pop("act_type")
    return _OPERATORS.get(operator, operator), text


def expanded(operator: str, name: str, text: _Text, inputs: Sequence[Entry]) -> Node | None:
    """Return the last of the nodes that stand for an operator which 1.9.1 lacks, or `None` for any other."""
    if operator not in _FORMULAS:
        return None
    count, formula = _FORMULAS[operator]
    if len(inputs) != count:
        raise FormatError(f"{operator} takes {count} inputs, but has {len(inputs)}.")
    numbers = itertools.count()

    def add(op_name: str, /, *entries: Entry, **attrs: Any) -> Entry:
        spelled = {key: to_text(value) for key, value in attrs.items()}
        return Entry(make_node(registry.find(op_name), f"{name}_part{next(numbers)}", spelled, entries))

    last = formula(add, {key: value for key, value in text.items() if not is_annotation(key)}, *inputs).node
    last.name = name
    return last


def _pop(text: _Text, key: str, kind: Any, default: Any = REQUIRED) -> Any:
    return Attribute.from_annotation(key, kind, default).parse(text.pop(key, None))


def _group_norm(add: _Add, text: _Text, data: Entry, gamma: Entry, beta: Entry) -> Entry:
    """It has a scale and a shift for each channel, where 1.9.1 has them for each group."""
    groups = _pop(text, "num_groups", int, 1)
    few = add("slice_axis", gamma, axis=0, begin=0, end=groups)
    normal = add("GroupNorm", data, add("ones_like", few), add("zeros_like", few), num_groups=groups, **text)
    planes = add("_npx_reshape", normal, newshape=(-2, -2, -1))
    scaled = add("broadcast_mul", planes, add("expand_dims", gamma, axis=1))
    return add("reshape_like", add("broadcast_add", scaled, add("expand_dims", beta, axis=1)), data)


def _masked(operator: str, elsewhere: float) -> Callable[..., Entry]:
    def formula(add: _Add, text: _Text, data: Entry, mask: Entry) -> Entry:
        text.pop("normalize", None)  # Whether to subtract the maximum first, which changes no result.
        scores = add(operator, add("_npi_where_rscalar", mask, data, scalar=_LOWEST), **text)
        return add("_npi_where_rscalar", mask, scores, scalar=elsewhere)

    return formula


def _logical(operator: str) -> Callable[..., Entry]:
    def formula(add: _Add, text: _Text, *operands: Entry) -> Entry:
        truths = [add("_npi_not_equal_scalar", each, scalar=0) for each in operands]
        numbers = [add("Cast", each, dtype="uint8") for each in truths]
        return add("Cast", add(f"broadcast_logical_{operator}", *numbers, **text), dtype="bool")

    return formula


def _triu(add: _Add, text: _Text, data: Entry) -> Entry:
    below = add("_npi_tril", add("ones_like", data), k=_pop(text, "k", int, 0) - 1, **text)
    return add("_npi_where_lscalar", below, data, scalar=0)


def _tri(add: _Add, text: _Text) -> Entry:
    rows, columns, k = _pop(text, "N", int), _pop(text, "M", int, None), _pop(text, "k", int, 0)
    return add("_npi_tril", add("_npi_ones", **text | {"shape": (rows, rows if columns is None else columns)}), k=k)


def _softplus(add: _Add, data: Entry) -> Entry:
    return add("Activation", data, act_type="softrelu")


#: The number of each operator's inputs, and its formula.
_FORMULAS: dict[str, tuple[int, Callable[..., Entry]]] = {
    "GroupNorm": (3, _group_norm),
    "log_sigmoid": (1, lambda add, text, x: add("negative", _softplus(add, add("negative", x)), **text)),
    "masked_log_softmax": (2, _masked("log_softmax", -math.inf)),
    "masked_softmax": (2, _masked("softmax", 0)),
    "mish": (1, lambda add, text, x: add("elemwise_mul", x, add("tanh", _softplus(add, x)), **text)),
    "_npi_tri": (0, _tri),
    "_npi_triu": (1, _triu),
    **{f"_npi_logical_{name}": (2, _logical(name)) for name in ("and", "or", "xor")},
}
