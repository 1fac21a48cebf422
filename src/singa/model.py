"""Models: layers that can be compiled, trained a batch at a time, and saved."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from relight._engine import FormatError
from relight._engine.formats import Path, reading, replacing
from relight._engine.formats import states as singa_states
from singa import autograd, tensor
from singa._checks import require
from singa._graphs import Graphs
from singa._tracing import IDLE, Rehearsal, current, observed_by
from singa.layer import Layer
from singa.tensor import Tensor
from singa.tensor._functions import storable

__all__ = ["Model"]


class Model(Layer):
    """A network that can be compiled, trained and saved. A subclass defines `forward` and `train_one_batch`.

    Call `compile` once. Then calling the model runs `train_one_batch` in training mode, and `forward` after `eval()`.

    Example:
        >>> import numpy as np
        >>> from singa import autograd, layer, model, opt, tensor
        >>> class Line(model.Model):
        ...     def __init__(self):
        ...         super().__init__()
        ...         self.fc, self.optimizer = layer.Linear(1), opt.SGD(lr=0.2)
        ...
        ...     def forward(self, x):
        ...         return self.fc(x)
        ...
        ...     def train_one_batch(self, x, y):
        ...         loss = autograd.mse_loss(self.forward(x), y)
        ...         self.optimizer(loss)
        ...         return loss
        >>> x, y = tensor.from_numpy(np.array([[-1.0], [1.0]])), tensor.from_numpy(np.array([[1.0], [5.0]]))
        >>> net = Line()
        >>> net.compile([x], is_train=True)
        >>> losses = [net(x, y) for _ in range(30)]
        >>> net.eval()
        >>> tensor.to_numpy(net(x)).round(2).tolist()
        [[1.0], [5.0]]
    """

    MODEL_STATE_TYPE, AUX_STATE_TYPE = singa_states.MODEL, singa_states.AUXILIARY
    training: bool
    graph_mode: bool
    sequential: bool
    _graphs: Graphs

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        """Give the model its settings, whether or not a subclass calls `__init__`."""
        model = super().__new__(cls)
        vars(model).update(training=True, graph_mode=False, sequential=False, _graphs=Graphs())
        return model

    def compile(
        self, inputs: Sequence[Tensor], is_train: bool = True, use_graph: bool = False, sequential: bool = False
    ) -> None:
        """Make the parameters, and choose the mode. No other state changes.

        Args:
            inputs: A list of the tensors that `forward` takes. They need the right shapes, dtypes and device, but need
                not be filled.
            is_train: Whether to start in training mode. `train()` and `eval()` change it later.
            use_graph: Whether `forward` is traced, and runs as a compiled graph.
            sequential: A hint. Graphs always run in order.

        Example:
            >>> from singa import layer, model, tensor
            >>> class Net(model.Model):
            ...     def __init__(self):
            ...         super().__init__()
            ...         self.fc = layer.Linear(2)
            ...
            ...     def forward(self, x):
            ...         return self.fc(x)
            >>> net = Net()
            >>> net.compile([tensor.Tensor((4, 3))], is_train=False)
            >>> net.fc.W.shape
            (3, 2)
        """
        is_valid = isinstance(inputs, list | tuple) and inputs and isinstance(inputs[0], Tensor | list | tuple)
        require(is_valid, "compile takes a list of the Tensors that forward takes.")
        rehearsal = Rehearsal()
        try:
            with observed_by(rehearsal):
                self.forward(*inputs)
        finally:
            rehearsal.undo()
        self.train(is_train)
        self.graph(use_graph, sequential)

    def train_one_batch(self, *inputs: Any, **kwargs: Any) -> Any:
        """Run `forward`, compute the loss and update the parameters."""
        raise NotImplementedError(f"{type(self).__name__} has no train_one_batch. To predict, call eval() first.")

    def train(self, mode: bool = True) -> None:
        """Choose between training and evaluation, for this model and for `autograd`."""
        self.training = autograd.training = mode

    def eval(self) -> None:
        """Switch to evaluation."""
        self.train(False)

    def graph(self, mode: bool = True, sequential: bool = False) -> None:
        """Choose whether `forward` runs as a graph, and forget what was traced so far."""
        self.graph_mode, self.sequential, self._graphs = mode, sequential, Graphs()

    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        """Call `train_one_batch` in training, and `forward` otherwise."""
        return (self.train_one_batch if self.training else self.forward)(*inputs, **kwargs)

    def _run_forward(self, forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.graph_mode and current.observer is IDLE and not self._graphs.refused:
            return self._graphs.call(self, forward, args, kwargs)
        return forward(self, *args, **kwargs)

    def save_states(self, fpath: Path, aux_states: Mapping[str, Tensor] | None = None) -> None:
        """Save the parameters and other states, such as running statistics, to a zip file. `load_states` reads it.

        Args:
            fpath: The file to write. It is an error if it exists already.
            aux_states: Further tensors to save, by name. `load_states` returns them.

        Example:
            >>> import numpy as np
            >>> from singa import layer, model, tensor
            >>> class Net(model.Model):
            ...     def __init__(self):
            ...         super().__init__()
            ...         self.fc = layer.Linear(2)
            ...
            ...     def forward(self, x):
            ...         return self.fc(x)
            >>> net = Net()
            >>> net.compile([tensor.Tensor((4, 3))], is_train=False)
            >>> net.save_states("net.zip", {"epoch": tensor.from_numpy(np.array([7]))})
            >>> tensor.to_numpy(net.load_states("net.zip")["epoch"]).tolist()
            [7]
        """
        require(not os.path.isfile(fpath), f"{os.fspath(fpath)} exists already, and is never replaced.")
        groups = self.get_states(), aux_states or {}
        for name, value in (pair for group in groups for pair in group.items()):
            require(isinstance(value, Tensor), f"only Tensors can be saved, but {name} is a {type(value).__name__}.")
        require(groups[0].keys().isdisjoint(groups[1]), "an auxiliary state has the name of one of the model's own.")
        with replacing(fpath) as file:
            singa_states.write_states(file, *[{k: storable(t) for k, t in group.items()} for group in groups])

    def load_states(self, fpath: Path) -> dict[str, Tensor]:
        """Read what `save_states` wrote, and return the further tensors. If a shape does not fit, nothing changes."""
        require(os.path.isfile(fpath), f"there is no file {os.fspath(fpath)}.")
        known = self.get_states()
        with reading(fpath) as file:
            states, auxiliary = singa_states.read_states(file, sum(each.size() for each in known.values()))
            if states and known.keys().isdisjoint(states):
                advice = "" if known else " The model has no parameters yet: call compile first."
                raise FormatError(f"the model has none of its states, such as {min(states)!r}.{advice}")
        self.set_states({name: tensor.from_numpy(values) for name, values in states.items()})
        for names, problem in (states.keys() - known, "the model lacks"), (known.keys() - states, "the file lacks"):
            if names:
                warnings.warn(f"{problem} {len(names)} of the states, such as {min(names)!r}.", stacklevel=2)
        return {name: tensor.from_numpy(values) for name, values in auxiliary.items()}
