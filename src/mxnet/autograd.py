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
    """Return whether this thread is in training mode, which decides what layers such as dropout and batch norm do.

    A hybridized block that branches on this in Python keeps the branch that it took when it was traced.

    Example:
        >>> from mxnet import autograd
        >>> with autograd.record():
        ...     autograd.is_training()
        True
        >>> autograd.is_training()
        False
    """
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
    """Return a `with` scope in which operations are recorded, so that `backward()` can differentiate them.

    Nothing is recorded outside such a scope, so prediction needs nothing like PyTorch's `no_grad`. The scope affects
    only the current thread.

    Args:
        train_mode: Whether layers such as dropout and batch norm behave as in training inside the scope.

    Example:
        >>> from mxnet import autograd, nd
        >>> x = nd.array([1, 2, 3])
        >>> x.attach_grad()
        >>> with autograd.record():
        ...     y = x * x
        >>> y.backward()
        >>> print(x.grad.asnumpy())
        [2. 4. 6.]
    """
    return _RecordingStateScope(True, train_mode)


def pause(train_mode: bool = False) -> AbstractContextManager[None]:
    """Return a `with` scope in which nothing is recorded, for use inside `record()`. Its results act as constants.

    Args:
        train_mode: Whether layers behave as in training inside the scope. By default they behave as in prediction.

    Example:
        >>> from mxnet import autograd, nd
        >>> x = nd.array([1, 2, 3])
        >>> x.attach_grad()
        >>> with autograd.record():
        ...     with autograd.pause():
        ...         total = x.sum()
        ...     y = x * total
        >>> y.backward()
        >>> print(x.grad.asnumpy())
        [6. 6. 6.]
    """
    return _RecordingStateScope(False, train_mode)


def train_mode() -> AbstractContextManager[None]:
    """Return a scope in which layers behave as in training."""
    return _RecordingStateScope(None, True)


def predict_mode() -> AbstractContextManager[None]:
    """Return a `with` scope in which layers behave as in prediction. It does not start or stop recording.

    Example:
        >>> from mxnet import autograd
        >>> with autograd.record(), autograd.predict_mode():
        ...     autograd.is_recording(), autograd.is_training()
        (True, False)
    """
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
    """Compute the gradient of several recorded results in one pass, such as the losses on several devices.

    The gradient of their sum goes to the `grad` of each parameter, and of each array on which `attach_grad` was called.

    Args:
        heads: The array to differentiate, or a list of them.
        head_grads: For each of those, an array in its shape that weights its elements. `None` means ones.
        retain_graph: Whether to keep the recording, so that another backward pass can use it.
        train_mode: Whether the backward pass runs in training mode. Match it to the mode in which the forward pass was
            recorded.

    Example:
        >>> from mxnet import autograd, nd
        >>> x = nd.array([1, 2, 3])
        >>> x.attach_grad()
        >>> with autograd.record():
        ...     losses = [x * 2, x * 10]
        >>> autograd.backward(losses)
        >>> print(x.grad.asnumpy())
        [12. 12. 12.]
    """
    tape.backward(*_seeds(heads, head_grads), retain_graph, train_mode)


def grad(
    heads: _Arrays,
    variables: _Arrays,
    head_grads: _HeadGrads = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    train_mode: bool = True,
) -> list[NDArray]:
    """Compute gradients and return them as new arrays. The variables' own `grad` stays as it is.

    Args:
        heads: The recorded array to differentiate, or a list of them. The gradient is that of their sum.
        variables: The array to differentiate with respect to, or a list of them. Call `attach_grad` on each before
            recording.
        head_grads: For each of `heads`, an array in its shape that weights its elements. `None` means ones.
        retain_graph: Whether to keep the recording for another pass. The default is the value of `create_graph`.
        create_graph: Whether the gradients are recorded too, so that they can be differentiated in turn.
        train_mode: Whether the backward pass runs in training mode. Match it to the mode in which the forward pass was
            recorded.

    Returns:
        A list with a gradient for each variable, even if there is only one.

    Example:
        >>> from mxnet import autograd, nd
        >>> x = nd.array([1, 2, 3])
        >>> x.attach_grad()
        >>> with autograd.record():
        ...     (slope,) = autograd.grad(x**3, x, create_graph=True)
        >>> slope.backward()
        >>> slope.asnumpy().tolist(), x.grad.asnumpy().tolist()
        ([3.0, 12.0, 27.0], [6.0, 12.0, 18.0])
    """
    retain = create_graph if retain_graph is None else retain_graph
    found = tape.gradients(*_seeds(heads, head_grads), _handles(variables), retain, create_graph, train_mode)
    return like([NDArray(gradient) for gradient in found], variables)


def get_symbol(x: NDArray) -> Symbol:
    """Return the recorded computation of an array as a symbol."""
    return Symbol(recorded_graph(_handle(x)))


class Function:
    """A computation with a gradient that you write yourself.

    A subclass defines `forward`, which is not recorded, and `backward`. That gets a gradient for each output, and
    returns one for each input. `save_for_backward` keeps values for it in `saved_tensors`. An object can be called only
    once, so make a new one for each call.

    Example:
        >>> from mxnet import autograd, nd
        >>> class RoundStraightThrough(autograd.Function):
        ...     def forward(self, x):
        ...         return x.round()
        ...
        ...     def backward(self, output_grad):
        ...         return output_grad
        >>> x = nd.array([0.2, 1.9])
        >>> x.attach_grad()
        >>> with autograd.record():
        ...     y = RoundStraightThrough()(x)
        >>> y.backward()
        >>> print(y.asnumpy(), x.grad.asnumpy())
        [0. 2.] [1. 1.]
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
