"""Recurrent layers."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

from singa import autograd, singa_wrap
from singa._checks import require
from singa.layer._base import Weighted, parameter
from singa.tensor import Tensor

_GATES = "ifog"


class RNN_Base(Weighted):  # noqa: N801 - The name is SINGA's.
    """A layer that applies `step_forward` to one step after another."""

    def step_forward(self, *args: Any, **kwargs: Any) -> Any:
        """Compute one step."""
        raise NotImplementedError(f"{type(self).__name__} has no step_forward.")


class _Cell(RNN_Base):
    def _configure(self, input_size: int, hidden_size: int, nonlinearity: str, bias: bool, **fixed: Any) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(f"nonlinearity must be 'tanh' or 'relu', not {nonlinearity!r}.")
        if (fixed["num_layers"], fixed["dropout"], fixed["bidirectional"]) != (1, 0, False):
            # Programs and checkpoints from SINGA that ask for more have the weights and the outputs of one layer.
            advice = "as in SINGA, this is one layer in one direction, without dropout. CudnnRNN offers more."
            warnings.warn(advice, stacklevel=3)
        self.hidden_size, self.nonlinearity, self.bias = hidden_size, nonlinearity, bias
        vars(self).update(fixed)
        self._create(input_size)

    def _create(self, input_size: int) -> None:
        raise NotImplementedError

    def initialize(self, xs: Sequence[Tensor], *state: Any, **named_state: Any) -> None:
        """Make the parameters anew if the steps are of another size than was declared."""
        require(not isinstance(xs, Tensor), f"{type(self).__name__} takes a list with a Tensor for each step.")
        require(len(xs), "a recurrent layer needs at least one step.")
        if xs[0].shape[-1] != self.input_size:
            self._create(xs[0].shape[-1])

    def _activate(self, x: Tensor) -> Tensor:
        return autograd.tanh(x) if self.nonlinearity == "tanh" else autograd.relu(x)


def _affine(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    product = autograd.matmul(x, weight)
    return product if bias is None else autograd.add_bias(product, bias)


class RNN(_Cell):
    """Computes `h = nonlinearity(x Wx + h Wh + b)` for each step. `batch_first` has no bearing on a list."""

    _parameters = "Wx", "Wh", "b"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0,
        bidirectional: bool = False,
    ) -> None:
        super().__init__()
        fixed = {"num_layers": num_layers, "dropout": dropout, "bidirectional": bidirectional}
        self._configure(input_size, hidden_size, nonlinearity, bias, batch_first=batch_first, **fixed)

    def _create(self, input_size: int) -> None:
        self.input_size = input_size
        self.Wx = parameter((input_size, self.hidden_size)).gaussian(0, 1)
        self.Wh = parameter((self.hidden_size, self.hidden_size)).gaussian(0, 1)
        self.b = parameter((self.hidden_size,)) if self.bias else None

    @property
    def params(self) -> list[Tensor]:
        """The parameters, in the order Wx, Wh, b."""
        return self._own(statistics=False)

    def forward(self, xs: Sequence[Tensor], h0: Tensor) -> tuple[list[Tensor], Tensor]:
        """Return the state after each step, and the last one."""
        self.device_check(*xs, h0)
        self._follow_dtype(xs[0])
        states = [h0]
        for x in xs:
            states.append(self.step_forward(x, states[-1], self.Wx, self.Wh, self.b))
        return states[1:], states[-1]

    def step_forward(self, x: Tensor, h: Tensor, Wx: Tensor, Wh: Tensor, b: Tensor | None) -> Tensor:
        """Return the next state."""
        return self._activate(autograd.add(_affine(x, Wx, b), autograd.matmul(h, Wh)))


def _of_each_gate(kind: str) -> Any:
    return property(lambda self: [getattr(self, f"{kind}_{gate}") for gate in _GATES], doc=f"{kind} for i, f, o, g.")


class LSTM(_Cell):
    """A long short-term memory, with parameters `Wx_i`, `Wh_i`, `Bx_i` and `Bh_i` for each of the gates i, f, o, g."""

    _parameters = tuple(f"{kind}_{gate}" for kind in ("Wx", "Wh", "Bx", "Bh") for gate in _GATES)
    Wx, Wh, Bx, Bh = map(_of_each_gate, ["Wx", "Wh", "Bx", "Bh"])
    params = RNN.params

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        nonlinearity: str = "tanh",
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0,
        bidirectional: bool = False,
    ) -> None:
        super().__init__()
        fixed = {"num_layers": num_layers, "dropout": dropout, "bidirectional": bidirectional}
        self._configure(input_size, hidden_size, nonlinearity, bias, batch_first=batch_first, **fixed)

    def _create(self, input_size: int) -> None:
        self.input_size, size = input_size, self.hidden_size
        for name in self._parameters:
            if name.startswith("W"):
                setattr(self, name, parameter((input_size if name[1] == "x" else size, size)).gaussian(0, 0.01))
            else:
                setattr(self, name, parameter((size,)) if self.bias else None)

    def forward(self, xs: Sequence[Tensor], h0_c0: Sequence[Tensor]) -> tuple[list[Tensor], Tensor, Tensor]:
        """Return the output of each step, and the last output and cell."""
        require(not isinstance(h0_c0, Tensor), "an LSTM's first state is a pair (h, c), not one Tensor.")
        h, c = h0_c0
        self.device_check(*xs, h, c)
        self._follow_dtype(xs[0])
        outputs = []
        for x in xs:
            h, c = self.step_forward(x, h, c)
            outputs.append(h)
        return outputs, h, c

    def step_forward(self, x: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        """Return the next output and cell."""
        *gates, candidate = (
            autograd.add(_affine(x, wx, bx), _affine(h, wh, bh))
            for wx, wh, bx, bh in zip(self.Wx, self.Wh, self.Bx, self.Bh, strict=True)
        )
        admit, retain, emit = map(autograd.sigmoid, gates)
        c = autograd.add(autograd.mul(retain, c), autograd.mul(admit, self._activate(candidate)))
        return autograd.mul(emit, self._activate(c)), c


class CudnnRNN(Weighted):
    """Stacked recurrent layers in one fused operator, on any device. `W` holds all the parameters, in cuDNN's order.

    `rnn_mode` is "lstm", "gru", "relu", "tanh" or "vanilla", which uses `activation`. With `use_mask`, a call takes
    each sequence's length. Without `return_sequences`, the result is each sequence's last output.
    """

    def __init__(
        self,
        hidden_size: int,
        activation: str = "tanh",
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = True,
        dropout: float = 0,
        bidirectional: bool = False,
        rnn_mode: str = "lstm",
        use_mask: bool = False,
        return_sequences: bool = True,
    ) -> None:
        super().__init__()
        kinds, kind = ["relu", "tanh", "lstm", "gru"], activation if rnn_mode == "vanilla" else rnn_mode
        require(kind in kinds and activation in ("tanh", kind), f"there is no {rnn_mode!r} layer with {activation!r}.")
        require(num_layers > 0 and 0 <= dropout < 1, "num_layers must be positive, and dropout from 0 to below 1.")
        self.hidden_size, self.num_layers, self.bias, self.dropout = hidden_size, num_layers, bias, dropout
        self.rnn_mode, self.cudnn_rnn_mode, self.bidirectional = rnn_mode, kinds.index(kind), int(bool(bidirectional))
        self.batch_first, self.use_mask, self.return_sequences = batch_first, use_mask, return_sequences

    def initialize(self, x: Tensor, *others: Any, **named: Any) -> None:
        """Make the parameters."""
        require(x.ndim() == 3, f"a batch of sequences needs 3 axes, but the input has shape {x.shape}.")
        settings = self.hidden_size, self.cudnn_rnn_mode, self.num_layers, self.bias, self.dropout, self.bidirectional
        self.handle = singa_wrap.CudnnRNNHandle((x.transpose((1, 0, 2)) if self.batch_first else x).data, *settings)
        self.input_size, bound = x.shape[2], 1 / math.sqrt(self.hidden_size)
        self.W = parameter([self.handle.weights_size], x).uniform(-bound, bound)

    def forward(
        self, x: Tensor, hx: Tensor | None = None, cx: Tensor | None = None, seq_lengths: Tensor | None = None
    ) -> Tensor:
        """Run over a batch of sequences. The states start at zero unless they are given."""
        require(self.use_mask or seq_lengths is None, "seq_lengths needs a layer that was made with use_mask=True.")
        self._follow_dtype(x)
        x = autograd.transpose(x, (1, 0, 2)) if self.batch_first else x
        shape = self.num_layers * (1 + self.bidirectional), x.shape[1], self.hidden_size
        hx, cx = (state or Tensor(shape, x.device, x.dtype, requires_grad=False) for state in (hx, cx))
        (y,) = autograd._RNN(self.handle, self.return_sequences, self.use_mask, seq_lengths)(x, hx, cx, self.W)
        return autograd.transpose(y, (1, 0, 2)) if self.return_sequences and self.batch_first else y
