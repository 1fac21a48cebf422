"""The fused recurrent network's handle and raw functions. Despite their names, they run on any device."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from relight._engine import UnsupportedError
from relight._engine.operators import Network
from singa._checks import require
from singa._formulas import networks
from singa._tracing import current
from singa.singa_wrap._tensor import Tensor, differentiated, evaluate_all

_MODES = "rnn_relu", "rnn_tanh", "lstm", "gru"


class CudnnRNNHandle:
    """The settings of a network for `x` of shape (steps, batch, features). `mode` 0 to 3 is ReLU, tanh, LSTM, GRU.

    As with cuDNN, the backward functions refer to the handle's latest forward pass in training.
    """

    def __init__(
        self,
        x: Tensor,
        hidden_size: int,
        mode: int = 0,
        num_layers: int = 1,
        bias: int = 1,
        dropout: float = 0.0,
        bidirectional: int = 0,
    ) -> None:
        require(x.nDim() == 3, f"sequences need 3 axes, but the input has shape {x.shape()}.")
        require(mode in range(len(_MODES)), f"mode must be 0, 1, 2 or 3, not {mode}.")
        if not bias:
            raise UnsupportedError("a fused recurrent network always has biases.")
        self.seq_length, self.batch_size, self.feature_size = x.shape()
        self.hidden_size, self.mode, self.num_layers, self.bias = hidden_size, mode, num_layers, 1
        self.dropout, self.bidirectional = dropout, int(bidirectional)
        self.weights_size = Network(**self._network()).parameter_count(self.feature_size)
        self._derivative: Callable[[Sequence[Tensor]], list[Tensor]] | None = None
        self._weight_gradient: Tensor | None = None

    def _network(self) -> dict[str, Any]:
        sizes = {"state_size": self.hidden_size, "num_layers": self.num_layers}
        return {"mode": _MODES[self.mode], "bidirectional": bool(self.bidirectional), "p": self.dropout, **sizes}


def GpuRNNForwardInferenceEx(
    x: Tensor, hx: Tensor, cx: Tensor, W: Tensor, seq_lengths: Tensor | None, h: CudnnRNNHandle
) -> tuple[Tensor, ...]:
    """Return the output of each step, and the last hidden and cell states."""
    return tuple(evaluate_all(partial(networks.rnn, h), x, hx, cx, W, *filter(None, [seq_lengths])))


def GpuRNNForwardTrainingEx(
    x: Tensor, hx: Tensor, cx: Tensor, W: Tensor, seq_lengths: Tensor | None, h: CudnnRNNHandle
) -> tuple[Tensor, ...]:
    """Do the same with dropout, and keep in the handle what the gradients need."""
    current.observer.object("calls a raw recurrent function")
    lengths = [seq_lengths] if seq_lengths else []
    outputs, h._derivative = differentiated(partial(networks.rnn, h), [x, hx, cx, W], lengths)
    h._weight_gradient = None
    return tuple(outputs)


def GpuRNNBackwardx(
    y: Tensor, dy: Tensor, dhy: Tensor, dcy: Tensor, W: Tensor, hx: Tensor, cx: Tensor, h: CudnnRNNHandle
) -> tuple[Tensor, ...]:
    """Return the gradients of x, hx and cx."""
    if h._derivative is None:
        raise AssertionError("this handle has made no forward pass in training.")
    *gradients, h._weight_gradient = [each.Clone() for each in h._derivative([dy, dhy, dcy])]
    return tuple(gradients)


def GpuRNNBackwardW(x: Tensor, hx: Tensor, y: Tensor, h: CudnnRNNHandle) -> Tensor:
    """Return the gradient of the weights, after `GpuRNNBackwardx`."""
    if h._weight_gradient is None:
        raise AssertionError("GpuRNNBackwardx must be called first.")
    return h._weight_gradient.Clone()


def GpuRNNForwardInference(x: Tensor, hx: Tensor, cx: Tensor, W: Tensor, h: CudnnRNNHandle) -> tuple[Tensor, ...]:
    """Call `GpuRNNForwardInferenceEx` on sequences of full length."""
    return GpuRNNForwardInferenceEx(x, hx, cx, W, None, h)


def GpuRNNForwardTraining(x: Tensor, hx: Tensor, cx: Tensor, W: Tensor, h: CudnnRNNHandle) -> tuple[Tensor, ...]:
    """Call `GpuRNNForwardTrainingEx` on sequences of full length."""
    return GpuRNNForwardTrainingEx(x, hx, cx, W, None, h)


def GpuRNNBackwardxEx(
    y: Tensor,
    dy: Tensor,
    dhy: Tensor,
    dcy: Tensor,
    W: Tensor,
    hx: Tensor,
    cx: Tensor,
    seq_lengths: Tensor,
    h: CudnnRNNHandle,
) -> tuple[Tensor, ...]:
    """Call `GpuRNNBackwardx`. The handle knows the lengths from the forward pass."""
    return GpuRNNBackwardx(y, dy, dhy, dcy, W, hx, cx, h)


def GpuRNNBackwardWEx(x: Tensor, hx: Tensor, y: Tensor, seq_lengths: Tensor, h: CudnnRNNHandle) -> Tensor:
    """Call `GpuRNNBackwardW`. The handle knows the lengths from the forward pass."""
    return GpuRNNBackwardW(x, hx, y, h)
