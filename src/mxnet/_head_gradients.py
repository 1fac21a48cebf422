"""Head gradients that do not fit their outputs, which MXNet took without a look at their shapes."""

import warnings
from typing import Any

from relight._engine import Entry

_REGRESSIONS = "LinearRegressionOutput", "LogisticRegressionOutput", "MAERegressionOutput"
_LOSS_LAYERS = "MakeLoss", "make_loss", "SoftmaxOutput", "SVMOutput", *_REGRESSIONS


def trimmed(grad: Any, head: Any) -> Any:
    """Return the first elements of a gradient that has more than its head, and any other gradient as it is."""
    if getattr(grad, "stype", None) != "default" or grad.size <= head.size:
        return grad
    warnings.warn(
        f"a head gradient has shape {grad.shape}, but its output has shape {head.shape}. "
        f"Only its first {head.size} elements are used.",
        stacklevel=3,
    )
    return grad.reshape(-1)[: head.size]


def is_unread(output: Entry) -> bool:
    """Whether nothing will read this output's gradient, which may then be any array."""
    if (call := output.node.call) is None:
        return False
    return call.op.no_gradient is True or (call.op.name in _LOSS_LAYERS and not call.attrs.get("out_grad"))
