"""Recording computations on arrays, and differentiating them."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from mxnet._errors import ShapeAssertionError, ValueAssertionError
from mxnet._head_gradients import trimmed
from mxnet._kinds import is_numpy, like
from mxnet.ndarray.ndarray import NDArray, _handle
from mxnet.numpy import ndarray
from mxnet.symbol import Symbol
from relight._engine import Array, modes, recorded_graph, tape

_Arrays = NDArray | Sequence[NDArray]
_HeadGrads = NDArray | Sequence[NDArray | None] | None


def is_recording() -> bool:
    """Return whether this thread is recording."""
    return modes.state.recording


def is_training() -> bool:
    """Return whether layers such as dropout and batch norm behave as in training."""
    return modes.state.mode.training


def set_recording(is_recording: bool) -> bool:
    """Start or stop recording, and return what the switch was."""
    previous = modes.state.recording
    _switch(bool(is_recording), None)
    return previous


def set_training(train_mode: bool) -> bool:
    """Switch between training and prediction, and return what the switch was."""
    previous = modes.state.mode.training
    _switch(None, bool(train_mode))
    return previous


def _switch(recording: bool | None, training: bool | None) -> None:
    """Set the switches that are not `None`."""
    state = modes.state
    if recording is not None:
        state.recording = bool(recording)
    mode = state.mode
    training = mode.training if training is None else bool(training)
    sampling = training and not state.recording
    if training != mode.training or sampling != mode.sampling:
        modes.set_mode(training=training, sampling=sampling)


class _RecordingStateScope(AbstractContextManager[None]):
    """Sets the switches that are not `None`, and restores only those. It can be entered more than once."""

    def __init__(self, is_record: bool | None, train_mode: bool | None) -> None:
        self._recording, self._training = is_record, train_mode
        self._outer: list[tuple[bool, bool]] = []

    def __enter__(self) -> None:
        was_recording, was_training = modes.state.recording, modes.state.mode.training
        self._outer.append((was_recording, was_training))
        _switch(self._recording, self._training)

    def __exit__(self, *exception: object) -> None:
        was_recording, was_training = self._outer.pop()
        _switch(None if self._recording is None else was_recording, None if self._training is None else was_training)


def record(train_mode: bool = True) -> AbstractContextManager[None]:
    """Return a scope whose computations can be differentiated."""
    return _RecordingStateScope(True, train_mode)


def pause(train_mode: bool = False) -> AbstractContextManager[None]:
    """Return a scope in which nothing is recorded."""
    return _RecordingStateScope(False, train_mode)


def train_mode() -> AbstractContextManager[None]:
    """Return a scope in which layers behave as in training."""
    return _RecordingStateScope(None, True)


def predict_mode() -> AbstractContextManager[None]:
    """Return a scope in which layers behave as in prediction."""
    return _RecordingStateScope(None, False)


def mark_variables(variables: _Arrays, gradients: _Arrays, grad_reqs: str | Sequence[str] = "write") -> None:
    """Make backward passes write or add each variable's gradient to the given buffer."""
    arrays, buffers = _handles(variables), _handles(gradients)
    reqs = [grad_reqs] * len(arrays) if isinstance(grad_reqs, str) else grad_reqs
    if not len(arrays) == len(buffers) == len(reqs):
        raise ValueAssertionError(
            f"there are {len(arrays)} variables, {len(buffers)} gradients and {len(reqs)} grad_reqs."
        )
    for array, buffer, req in zip(arrays, buffers, reqs, strict=True):
        tape.mark_variable(array, buffer, req)


def backward(
    heads: _Arrays, head_grads: _HeadGrads = None, retain_graph: bool = False, train_mode: bool = True
) -> None:
    """Compute the gradient of the heads for every variable that they were recorded from."""
    tape.backward(*_seeds(heads, head_grads), retain_graph, train_mode)


def grad(
    heads: _Arrays,
    variables: _Arrays,
    head_grads: _HeadGrads = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    train_mode: bool = True,
) -> list[NDArray]:
    """Return the gradient of the heads for each variable. With `create_graph`, it can be differentiated in turn."""
    retain = create_graph if retain_graph is None else retain_graph
    found = tape.gradients(*_seeds(heads, head_grads), _handles(variables), retain, create_graph, train_mode)
    return like([NDArray(gradient) for gradient in found], variables)


def get_symbol(x: NDArray) -> Symbol:
    """Return the recorded computation of an array as a symbol."""
    return Symbol(recorded_graph(_handle(x)))


class Function:
    """A computation with a gradient of your own: subclass it, and write `forward` and `backward`.

    An object keeps what one call saved, so make a new one for each call.
    """

    _used = False
    saved_tensors: tuple[Any, ...] = ()

    def save_for_backward(self, *args: Any) -> None:
        """Keep values for `backward`, which finds them in `saved_tensors`."""
        self.saved_tensors = args

    def forward(self, *inputs: Any) -> Any:
        """Return an array or a tuple of arrays. Nothing in here is recorded."""
        raise NotImplementedError

    def backward(self, *output_grads: Any) -> Any:
        """Return a gradient for each input of `forward`, given one for each of its outputs."""
        raise NotImplementedError

    def __call__(self, *inputs: NDArray) -> Any:
        """Run `forward`, and record `backward` as its gradient."""
        if self._used:
            raise AssertionError("a Function object can be called only once; make a new one for each call.")
        self._used = True
        with _RecordingStateScope(False, None):
            results = self.forward(*inputs)
        if not is_recording():
            return results
        # Views stand in for the results, which may be inputs, or be held by `saved_tensors` and so by the tape.
        outputs = [array.detach() for array in _handles(results)]
        kind = ndarray if is_numpy(results) else NDArray
        tape.record_function(
            _handles(inputs), outputs, lambda grads: _handles(self.backward(*map(kind, grads))), type(self).__name__
        )
        return kind(outputs[0]) if isinstance(results, NDArray) else type(results)(map(kind, outputs))


def _handles(arrays: _Arrays) -> list[Array]:
    return [_handle(array) for array in arrays] if isinstance(arrays, list | tuple) else [_handle(arrays)]  # type: ignore[arg-type]


def _seeds(heads: _Arrays, head_grads: _HeadGrads) -> tuple[list[Array], list[Array | None]]:
    arrays = _handles(heads)
    if head_grads is None:
        return arrays, [None] * len(arrays)
    grads = head_grads if isinstance(head_grads, Sequence) else [head_grads]
    if len(grads) != len(arrays):
        raise ShapeAssertionError(f"there are {len(arrays)} heads, but {len(grads)} head gradients.")
    pairs = zip(grads, map(NDArray, arrays), strict=True)
    return arrays, [None if grad is None else _handle(trimmed(grad, head)) for grad, head in pairs]
