"""What came before `mx.mod`: a symbol bound on several contexts, for a training loop of one's own."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mxnet.context import Context
from mxnet.module import executor_group
from mxnet.module._batches import _split_input_slice, scatter
from mxnet.module.executor_group import _check_arguments
from mxnet.ndarray import NDArray
from mxnet.symbol import Symbol

__all__ = ["DataParallelExecutorGroup", "DataParallelExecutorManager", "_check_arguments", "_split_input_slice"]


class DataParallelExecutorGroup:
    """An executor for each context, which takes that context's slice of batches like those of `train_data`."""

    def __init__(
        self,
        sym: Symbol,
        arg_names: Sequence[str],
        param_names: Sequence[str],
        ctx: Sequence[Context],
        slices: Sequence[slice],
        train_data: Any,
        shared_group: "DataParallelExecutorGroup | None" = None,
    ) -> None:
        self.param_idx = [index for index, name in enumerate(arg_names) if name in param_names]
        self.param_names = [arg_names[index] for index in self.param_idx]
        self._group: executor_group.DataParallelExecutorGroup = executor_group.DataParallelExecutorGroup(
            sym,
            ctx,
            [rows.stop - rows.start for rows in slices],
            train_data.provide_data,
            train_data.provide_label,
            self.param_names,
            for_training=True,
            inputs_need_grad=False,
            shared_group=shared_group._group if shared_group else None,
        )
        group = self._group
        self.train_execs, self.slices, self.shared_data_arrays = group.execs, group.slices, group.shared_data_arrays
        self.data_names, self.label_names, self.aux_names = group.data_names, group.label_names, group.aux_names
        self.data_arrays, self.label_arrays = group.data_arrays, group.label_arrays
        self.param_arrays, self.grad_arrays, self.aux_arrays = group.param_arrays, group.grad_arrays, group.aux_arrays

    def load_data_batch(self, data_batch: Any) -> None:
        """Copy a batch in."""
        self._group._load(data_batch)

    def forward(self, is_train: bool = False) -> None:
        """Compute the outputs of the batch that was loaded."""
        for executor in self.train_execs:
            executor.forward(is_train=is_train)

    def backward(self) -> None:
        """Compute the gradients."""
        self._group.backward()

    def update_metric(self, metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        """Give a metric the outputs."""
        self._group.update_metric(metric, labels, pre_sliced)


class DataParallelExecutorManager:
    """Shares batches out among contexts. With `sym_gen`, it keeps a group of executors for each bucket."""

    def __init__(
        self,
        symbol: Symbol,
        ctx: Sequence[Context],
        train_data: Any,
        arg_names: Sequence[str],
        param_names: Sequence[str],
        aux_names: Sequence[str],
        work_load_list: Sequence[float] | None = None,
        logger: Any = None,
        sym_gen: Callable[[Any], Symbol] | None = None,
    ) -> None:
        (logger or logging).info("Start training with %s", ctx)
        if work_load_list is not None and len(work_load_list) != len(ctx):
            raise AssertionError(f"{len(ctx)} contexts cannot take the work loads {work_load_list}.")
        self.symbol, self.sym_gen, self.ctx = symbol, sym_gen, ctx
        self.arg_names, self.param_names, self.aux_names = arg_names, param_names, aux_names
        self.slices = _split_input_slice(train_data.batch_size, work_load_list or [1] * len(ctx))
        self.execgrp = DataParallelExecutorGroup(symbol, arg_names, param_names, ctx, self.slices, train_data)
        self.curr_execgrp = self.execgrp
        self.execgrp_bucket = {train_data.default_bucket_key: self.execgrp} if sym_gen else {}
        self.param_arrays, self.grad_arrays = self.execgrp.param_arrays, self.execgrp.grad_arrays
        self.aux_arrays = self.execgrp.aux_arrays

    def install_monitor(self, monitor: Any) -> None:
        """Let a `Monitor` watch every executor."""
        if self.sym_gen is not None:
            raise NotImplementedError("to monitor buckets, use a BucketingModule.")
        self.execgrp._group.install_monitor(monitor)

    def set_params(self, arg_params: Mapping[str, NDArray], aux_params: Mapping[str, NDArray]) -> None:
        """Copy values to every context."""
        self.execgrp._group.set_params(arg_params, aux_params)

    def copy_to(self, arg_params: Mapping[str, NDArray], aux_params: Mapping[str, NDArray]) -> None:
        """Overwrite the given arrays with the mean of their replicas."""
        self.execgrp._group.get_params(arg_params, aux_params)

    def load_data_batch(self, data_batch: Any) -> None:
        """Switch to a batch's bucket, and copy the batch in."""
        if self.sym_gen is not None:
            key = data_batch.bucket_key
            if key not in self.execgrp_bucket:
                layout = self.arg_names, self.param_names, self.ctx, self.slices
                self.execgrp_bucket[key] = DataParallelExecutorGroup(
                    self.sym_gen(key), *layout, data_batch, self.execgrp
                )
            self.curr_execgrp = self.execgrp_bucket[key]
        self.curr_execgrp.load_data_batch(data_batch)

    def forward(self, is_train: bool = False) -> None:
        """Compute the outputs of the batch that was loaded."""
        self.curr_execgrp.forward(is_train)

    def backward(self) -> None:
        """Compute the gradients."""
        self.curr_execgrp.backward()

    def update_metric(self, metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        """Give a metric the outputs."""
        self.curr_execgrp.update_metric(metric, labels, pre_sliced)


def _load_general(data: Sequence[NDArray], targets: Sequence[Any]) -> None:
    for source, target in zip(data, targets, strict=False):
        scatter("an input", source, [target] if isinstance(target, NDArray) else [part for _, part in target], axis=0)


def _load_data(batch: Any, targets: Sequence[Any]) -> None:
    _load_general(batch.data, targets)


def _load_label(batch: Any, targets: Sequence[Any]) -> None:
    _load_general(batch.label, targets)
