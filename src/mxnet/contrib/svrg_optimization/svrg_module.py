"""A module that trains by SVRG (Johnson and Zhang, 2013)."""

import logging
from collections.abc import Sequence
from typing import Any

from mxnet import ndarray as nd
from mxnet.context import Context
from mxnet.module._inputs import Shapes
from mxnet.module.module import _CPU, Module
from mxnet.ndarray import NDArray
from mxnet.symbol import Symbol

__all__ = ["SVRGModule"]


class SVRGModule(Module):
    """Updates with `grad(weights) - grad(snapshot) + mean_grad(snapshot)`, whose variance vanishes at the optimum.

    `fit` takes a new snapshot of the weights every `update_freq` epochs. A loop of one's own calls `update_full_grads`.
    """

    def __init__(
        self,
        symbol: Symbol,
        data_names: Sequence[str] | None = ("data",),
        label_names: Sequence[str] | None = ("softmax_label",),
        logger: Any = logging,
        context: Context | Sequence[Context] = _CPU,
        work_load_list: Sequence[float] | None = None,
        fixed_param_names: Sequence[str] | None = None,
        state_names: Sequence[str] | None = None,
        group2ctxs: Any = None,
        compression_params: Any = None,
        update_freq: int | None = None,
    ) -> None:
        if not isinstance(update_freq, int):
            raise TypeError(f"update_freq must be a number of epochs, not {update_freq!r}.")
        if update_freq < 1:
            raise ValueError(f"update_freq must be at least 1, not {update_freq}.")
        settings = symbol, data_names, label_names, logger, context, work_load_list, fixed_param_names, state_names
        super().__init__(*settings, group2ctxs, compression_params)
        self.update_freq, self._mod_aux = update_freq, Module(*settings, group2ctxs)
        #: For each context, the mean gradient of each weight at the snapshot. Empty until one is taken.
        self._param_dict: list[dict[str, NDArray]] = []

    def bind(
        self,
        data_shapes: Shapes,
        label_shapes: Shapes | None = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: Any = None,
        grad_req: Any = "write",
    ) -> None:
        """Bind as a `Module` does, and for training once more, for the snapshot."""
        super().bind(data_shapes, label_shapes, for_training, inputs_need_grad, force_rebind, shared_module, grad_req)
        if self.for_training and (force_rebind or not self._mod_aux.binded):
            self._mod_aux.bind(data_shapes, label_shapes, force_rebind=True, grad_req=grad_req)

    def update_full_grads(self, train_data: Any) -> None:
        """Take a snapshot of the weights, and find the mean of all batches' gradients there."""
        self._mod_aux.set_params(*self.get_params())
        sums = [
            {name: nd.zeros(g.shape, g.context, g.dtype) for name, g in own.items()} for own in _grads(self._mod_aux)
        ]
        train_data.reset()
        count = 0
        for batch in train_data:
            self._mod_aux.forward_backward(batch)
            count += 1
            for totals, own in zip(sums, _grads(self._mod_aux), strict=True):
                for name, grad in own.items():
                    totals[name] += grad
        self._param_dict = [{name: total / max(count, 1) for name, total in totals.items()} for totals in sums]

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        """Run a batch, and in training run it on the snapshot too."""
        super().forward(data_batch, is_train)
        if self._param_dict and (self.for_training if is_train is None else is_train):
            self._mod_aux.forward(data_batch, is_train=True)

    def backward(self, out_grads: Any = None) -> None:
        """Compute the gradients at the weights, and at the snapshot."""
        super().backward(out_grads)
        if self._param_dict:
            self._mod_aux.backward(out_grads)

    def update(self) -> None:
        """Correct the gradients, if there is a snapshot, and apply the optimizer."""
        self._require("init_optimizer")
        for own, snapshot, means in zip(_grads(self), _grads(self._mod_aux), self._param_dict, strict=False):
            for name, grad in own.items():
                (grad - snapshot[name] + means[name]).copyto(grad)
        super().update()

    def _train_epoch(self, epoch: int, train_data: Any, *args: Any, **kwargs: Any) -> list[tuple[str, float]]:
        if epoch % self.update_freq == 0 or not self._param_dict:
            self.update_full_grads(train_data)
            train_data.reset()
        return super()._train_epoch(epoch, train_data, *args, **kwargs)


def _grads(module: Module) -> list[dict[str, NDArray]]:
    """Return each context's gradients, by the name of their weights."""
    group = module._exec_group
    rows = [row for row in zip(group.param_names, group.grad_arrays, strict=True) if row[1][0] is not None]
    return [{name: replicas[index] for name, replicas in rows} for index in range(len(group.execs))]
