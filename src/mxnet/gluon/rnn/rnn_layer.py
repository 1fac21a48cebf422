"""Fused recurrent layers, which run a whole sequence through a whole stack in one operator."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

from mxnet import _recurrence, ndarray, symbol
from mxnet._kinds import as_classic, as_current, classic_code, like
from mxnet._pickled import from_mxnet
from mxnet.gluon.block import HybridBlock
from mxnet.gluon.parameter import Parameter
from mxnet.gluon.rnn import _base, rnn_cell
from mxnet.ndarray import NDArray

__all__ = ["GRU", "LSTM", "RNN"]


class _RNNLayer(HybridBlock):
    def __init__(
        self,
        hidden_size: int,
        num_layers: int,
        layout: str,
        dropout: float,
        bidirectional: bool,
        input_size: int,
        i2h_weight_initializer: Any,
        h2h_weight_initializer: Any,
        i2h_bias_initializer: Any,
        h2h_bias_initializer: Any,
        mode: str,
        projection_size: int | None = None,
        h2r_weight_initializer: Any = None,
        lstm_state_clip_min: float | None = None,
        lstm_state_clip_max: float | None = None,
        lstm_state_clip_nan: bool = False,
        dtype: Any = "float32",
        use_sequence_length: bool = False,
        **kwargs: Any,
    ) -> None:
        if layout not in ("TNC", "NTC"):
            raise AssertionError(f"layout must be 'TNC' or 'NTC', not {layout!r}.")
        super().__init__(**kwargs)
        self._mode, self._gates, self._layout, self._dtype = mode, len(_recurrence.gates_of(mode)), layout, dtype
        self._input_size, self._hidden_size, self._projection_size = input_size, hidden_size, projection_size or None
        self._num_layers, self._dir, self._dropout = num_layers, 1 + bool(bidirectional), dropout
        self._lstm_state_clip_min, self._lstm_state_clip_max = lstm_state_clip_min, lstm_state_clip_max
        self._lstm_state_clip_nan, self._use_sequence_length = lstm_state_clip_nan, use_sequence_length
        #: Whether the latest call came without states, and so returned none.
        self.skip_states = None
        self._initializers = {
            "i2h_weight": i2h_weight_initializer,
            "h2h_weight": h2h_weight_initializer,
            "i2h_bias": i2h_bias_initializer,
            "h2h_bias": h2h_bias_initializer,
        } | ({"h2r_weight": h2r_weight_initializer} if projection_size else {})

        rows, width = self._gates * hidden_size, projection_size or hidden_size
        for layer, side, part in self._parts():
            name, features = f"{side}{layer}_{part}", self._dir * width if layer else input_size
            shapes = {"i2h_weight": (rows, features), "h2h_weight": (rows, width), "h2r_weight": (width, hidden_size)}
            settings = {"shape": shapes.get(part, (rows,)), "dtype": dtype, "init": self._initializers[part]}
            setattr(self, name, self.params.get(name, allow_deferred_init=True, **settings))

    _dtype: Any = "float32"
    _use_sequence_length = False
    skip_states: bool | None = None

    @from_mxnet
    def _initializers(self) -> dict[str, Any]:
        parts = ["i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias", *(["h2r_weight"] if self._projection_size else [])]
        return {part: getattr(self, f"_{part}_initializer") for part in parts}

    def __repr__(self) -> str:
        settings = [_base.mapping(self._reg_params["l0_i2h_weight"].shape[1], self._hidden_size), self._layout]
        if self._num_layers != 1:
            settings.append(f"num_layers={self._num_layers}")
        if self._dropout:
            settings.append(f"dropout={self._dropout}")
        if self._dir == 2:
            settings.append("bidirectional")
        return f"{type(self).__name__}({', '.join(settings)})"

    def __call__(self, inputs: Any, states: Any = None, sequence_length: Any = None) -> Any:
        """Return the outputs and the last states, or only the outputs if no first `states` are given."""
        if self._use_sequence_length and sequence_length is None:
            raise ValueError(f"{self.name!r} was made with use_sequence_length=True, so it needs sequence_length.")
        if sequence_length is not None and not self._use_sequence_length:
            warnings.warn("sequence_length has no effect unless the layer has use_sequence_length=True.", stacklevel=2)
        if self.skip_states not in (None, states is None):
            self._clear_cached_op()  # It was traced with the other set of outputs.
        self.skip_states = states is None
        if states is None and isinstance(inputs, NDArray):
            states = self.begin_state(self._batch_size(inputs), ctx=inputs.context, dtype=inputs.dtype)
        elif states is None:
            states = self.begin_state(_base.unknown_size(), symbol.zeros)
        states = like(as_classic([states] if _recurrence.is_merged(states) else states), inputs)
        if len(states) != (count := len(self.state_info())):
            raise ValueError(f"{self.name!r} has {count} states, but was given {len(states)}. See begin_state.")
        lengths = [sequence_length] if self._use_sequence_length else []
        return super().__call__(inputs, states, *lengths)

    def state_info(self, batch_size: int = 0) -> _base.StateInfo:
        """Return the `shape`, `__layout__` and `dtype` of each state, which has a row for each layer and direction."""
        sizes = [self._projection_size or self._hidden_size]
        if self._mode == "lstm":
            sizes.append(self._hidden_size)
        rows = self._num_layers * self._dir
        return [{"shape": (rows, batch_size, size), "__layout__": "LNC", "dtype": self._dtype} for size in sizes]

    def begin_state(self, batch_size: int = 0, func: Callable[..., Any] = ndarray.zeros, **kwargs: Any) -> list[Any]:
        """Return the first states. Each is made by `func`, from a name, its `state_info` and `kwargs`."""
        infos = enumerate(self.state_info(batch_size))
        return as_current([func(name=f"{self.prefix}h0_{number}", **info | kwargs) for number, info in infos])

    def cast(self, dtype: Any) -> None:
        """Convert the parameters, and the states that `begin_state` makes, to another dtype."""
        super().cast(dtype)
        self._dtype = dtype

    @classic_code
    def hybrid_forward(self, F: Any, inputs: Any, states: Any, sequence_length: Any = None, **kwargs: Any) -> Any:  # type: ignore[override]
        """Run the stack."""
        if F is ndarray:
            needed = [info["shape"] for info in self.state_info(self._batch_size(inputs))]
            if (given := [state.shape for state in states]) != needed:
                raise ValueError(f"the states of {self.name!r} must have shapes {needed}, but have {given}.")
        outputs, states = self._forward_kernel(F, inputs, states, sequence_length, **kwargs)
        return outputs if self.skip_states else (outputs, states)

    def _forward_kernel(
        self, F: Any, inputs: Any, states: Any, sequence_length: Any, **weights: Any
    ) -> _recurrence.Result:
        def swapped(x: Any) -> Any:
            return F.swapaxes(x, dim1=0, dim2=1) if self._layout == "NTC" else x

        names = [f"{side}{layer}_{part}" for layer, side, part in self._parts()]
        names.sort(key=lambda name: "bias" in name)  # The operator's vector has all the weights first.
        outputs, *states = F.RNN(
            swapped(inputs),
            F._internal._rnn_param_concat(*[weights[name].reshape(-1) for name in names], dim=0),
            *states,
            *([sequence_length] if self._use_sequence_length else []),
            mode=self._mode,
            state_size=self._hidden_size,
            projection_size=self._projection_size,
            num_layers=self._num_layers,
            bidirectional=self._dir == 2,
            p=self._dropout,
            state_outputs=True,
            lstm_state_clip_min=self._lstm_state_clip_min,
            lstm_state_clip_max=self._lstm_state_clip_max,
            lstm_state_clip_nan=self._lstm_state_clip_nan,
            use_sequence_length=self._use_sequence_length,
        )
        return swapped(outputs), states

    def _batch_size(self, inputs: NDArray) -> int:
        if inputs.ndim != 3:
            raise ValueError(f"the input of {self.name!r} needs the axes {self._layout}, but has shape {inputs.shape}.")
        return inputs.shape[self._layout.index("N")]

    def _parts(self) -> Iterator[tuple[int, str, str]]:
        """Yield the layer, the direction and the role of each parameter."""
        for layer in range(self._num_layers):
            for side in "lr"[: self._dir]:
                for part in self._initializers:
                    yield layer, side, part

    def _collect_params_with_prefix(self, prefix: str = "") -> dict[str, Parameter]:
        """Files name the parameters as if they belonged to a stack of cells, `_unfused`."""
        start = f"{prefix}." if prefix else ""
        cells = {"l": "l_cell.", "r": "r_cell."} if self._dir == 2 else {"l": ""}
        paths = {
            f"{start}{side}{layer}_{part}": f"{start}_unfused.{layer}.{cells[side]}{part}"
            for layer, side, part in self._parts()
        }
        return {paths.get(path, path): each for path, each in super()._collect_params_with_prefix(prefix).items()}

    def _unfuse(self) -> rnn_cell.HybridSequentialRNNCell:
        """Return an equal stack of cells that shares the parameters."""
        if self._projection_size or self._lstm_state_clip_min is not None:
            raise AssertionError("a layer with projection or state clipping has no equal stack of cells.")
        kind: Any = {"lstm": rnn_cell.LSTMCell, "gru": rnn_cell.GRUCell}.get(self._mode, rnn_cell.RNNCell)
        settings = {f"{part}_initializer": init for part, init in self._initializers.items()}
        settings |= {"activation": self._mode.removeprefix("rnn_")} if kind is rnn_cell.RNNCell else {}
        stack = rnn_cell.HybridSequentialRNNCell(prefix=self.prefix, params=self.params)
        with stack.name_scope():
            for layer in range(self._num_layers):
                if layer and self._dropout:
                    stack.add(rnn_cell.DropoutCell(self._dropout))
                settings["input_size"] = self._dir * self._hidden_size if layer else self._input_size
                cells = [kind(self._hidden_size, prefix=f"{side}{layer}_", **settings) for side in "lr"[: self._dir]]
                stack.add(rnn_cell.BidirectionalCell(*cells) if self._dir == 2 else cells[0])
        return stack


class RNN(_RNNLayer):
    """A stack of Elman layers, whose `activation` is "relu" or "tanh".

    `layout` names the input's axes: time, the batch and the features. `dropout` applies between layers.
    With `use_sequence_length=True`, a call takes each sequence's length, and padding has no effect.
    """

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        activation: str = "relu",
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        dtype: Any = "float32",
        **kwargs: Any,
    ) -> None:
        shape = hidden_size, num_layers, layout, dropout, bidirectional, input_size
        initializers = i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        super().__init__(*shape, *initializers, f"rnn_{activation}", dtype=dtype, **kwargs)


class LSTM(_RNNLayer):
    """A stack of long short-term memory layers, which runs over whole sequences.

    `layer(x)` starts from zeros and returns the outputs. `layer(x, states)` returns the outputs and the last states.
    The states are a list of two, the hidden state and the cell state, and `begin_state(batch_size)` makes the first.

    Args:
        hidden_size: The number of features in a state.
        num_layers: How many layers are stacked.
        layout: The axes of the input and the output, `"TNC"` or `"NTC"`: T is time, N is the batch and C is the
            features.
        dropout: The rate of dropout between layers, in training.
        bidirectional: Whether each layer also runs backwards in time. The two directions' outputs are concatenated.
        input_size: The number of input features. If it is 0, the first batch decides it.
        i2h_weight_initializer: The initializer of the weights that multiply the input. The default for weights is the
            one that is given to `initialize`.
        h2h_weight_initializer: The initializer of the weights that multiply the state.
        i2h_bias_initializer: The initializer of the input's bias.
        h2h_bias_initializer: The initializer of the state's bias.
        projection_size: If it is given, each output, and so the hidden state, is projected to this many features.
        h2r_weight_initializer: The initializer of that projection.
        state_clip_min: A lower limit for the cell state. Give it together with `state_clip_max`.
        state_clip_max: An upper limit for the cell state.
        state_clip_nan: Whether that clipping also turns NaN into the lower limit.
        dtype: The dtype of the parameters and the states.
        **kwargs: `prefix` and `params`, as for any `Block`. With `use_sequence_length=True`, a call takes each
            sequence's length as `sequence_length`, and padding has no effect.

    Shapes:
        input: `(steps, batch, input_size)` in the default layout.
        output: `(steps, batch, directions * hidden_size)`.
        each state: `(num_layers * directions, batch, hidden_size)`, in either layout.

    Example:
        >>> from mxnet import gluon, nd
        >>> lstm = gluon.rnn.LSTM(16, num_layers=2)
        >>> lstm.initialize()
        >>> outputs, (hidden, cell) = lstm(nd.ones((5, 3, 8)), lstm.begin_state(batch_size=3))
        >>> outputs.shape, hidden.shape
        ((5, 3, 16), (2, 3, 16))
    """

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        projection_size: int | None = None,
        h2r_weight_initializer: Any = None,
        state_clip_min: float | None = None,
        state_clip_max: float | None = None,
        state_clip_nan: bool = False,
        dtype: Any = "float32",
        **kwargs: Any,
    ) -> None:
        shape = hidden_size, num_layers, layout, dropout, bidirectional, input_size
        initializers = i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        own = "lstm", projection_size, h2r_weight_initializer, state_clip_min, state_clip_max, state_clip_nan
        super().__init__(*(*shape, *initializers, *own), dtype, **kwargs)


class GRU(_RNNLayer):
    """A stack of layers of gated recurrent units, which runs over whole sequences.

    `layer(x)` starts from zeros and returns the outputs. `layer(x, states)` returns the outputs and the last states.
    The states are a list of one array, and `begin_state(batch_size)` makes the first.

    Args:
        hidden_size: The number of features in a state.
        num_layers: How many layers are stacked.
        layout: The axes of the input and the output, `"TNC"` or `"NTC"`: T is time, N is the batch and C is the
            features.
        dropout: The rate of dropout between layers, in training.
        bidirectional: Whether each layer also runs backwards in time. The two directions' outputs are concatenated.
        input_size: The number of input features. If it is 0, the first batch decides it.
        i2h_weight_initializer: The initializer of the weights that multiply the input. The default for weights is the
            one that is given to `initialize`.
        h2h_weight_initializer: The initializer of the weights that multiply the state.
        i2h_bias_initializer: The initializer of the input's bias.
        h2h_bias_initializer: The initializer of the state's bias.
        dtype: The dtype of the parameters and the states.
        **kwargs: `prefix` and `params`, as for any `Block`. With `use_sequence_length=True`, a call takes each
            sequence's length as `sequence_length`, and padding has no effect.

    Shapes:
        input: `(steps, batch, input_size)` in the default layout.
        output: `(steps, batch, directions * hidden_size)`.
        each state: `(num_layers * directions, batch, hidden_size)`, in either layout.

    Example:
        >>> from mxnet import gluon, nd
        >>> gru = gluon.rnn.GRU(16, layout="NTC", bidirectional=True)
        >>> gru.initialize()
        >>> gru(nd.ones((3, 5, 8))).shape
        (3, 5, 32)
    """

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        dtype: Any = "float32",
        **kwargs: Any,
    ) -> None:
        shape = hidden_size, num_layers, layout, dropout, bidirectional, input_size
        initializers = i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        super().__init__(*shape, *initializers, "gru", dtype=dtype, **kwargs)
