"""The table that `Block.summary` prints."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from mxnet.gluon.parameter import Parameter
from mxnet.ndarray import NDArray

if TYPE_CHECKING:
    from mxnet.gluon.block._block import Block

_WIDTH = 80


def summarize(network: "Block", inputs: Sequence[Any]) -> str:
    """Run a network, and describe each call of a layer."""
    rows: list[tuple[str, str, list[Parameter]]] = [("Input", _shapes(inputs), [])]

    def note(block: "Block", _: Any, outputs: Any) -> None:
        rows.append((f"{type(block).__name__}-{len(rows)}", _shapes(outputs), list(block.params.values())))

    with ExitStack() as hooks:
        for block in network._walk():
            if getattr(block, "_active", False):
                raise AssertionError(f"{block.name!r} is hybridized, which hides its layers; call summary() earlier.")
            if block._is_layer:
                hooks.enter_context(block.register_forward_hook(note))
        network(*inputs)

    used = [param for _, _, params in rows for param in params]
    total, unique = _count(used), _count(list(set(used)))
    trainable = _count([param for param in used if param.grad_req != "null"])
    table = [("Layer (type)", "Output Shape", "Param #"), *[(name, shape, _count(own)) for name, shape, own in rows]]
    heading, *body = (f"{name:>20}  {shape:>42} {count:>15}" for name, shape, count in table)
    totals = [
        "Parameters in forward computation graph, duplicate included",
        f"   Total params: {total}",
        f"   Trainable params: {trainable}",
        f"   Non-trainable params: {total - trainable}",
        f"Shared params in forward computation graph: {total - unique}",
        f"Unique parameters in model: {unique}",
    ]
    return "\n".join(["-" * _WIDTH, heading, "=" * _WIDTH, *body, "=" * _WIDTH, *totals, "-" * _WIDTH])


def _count(params: Sequence[Parameter]) -> int:
    return sum(param._check_and_get(param._data, list)[0].size for param in params)


def _shapes(value: Any, nested: bool = False) -> str:
    if isinstance(value, list | tuple):
        parts = ", ".join(_shapes(item, nested=True) for item in value)
        return f"[{parts}]" if nested else parts
    return str(value.shape if isinstance(value, NDArray) else value)
