"""One executor for each context, each with its share of a batch."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from mxnet.base import _as_list
from mxnet.context import Context
from mxnet.executor import Executor
from mxnet.io import DataDesc
from mxnet.module._batches import _split_input_slice, gather, mean_of, parts_like, parts_of, scatter
from mxnet.module._inputs import Shapes, described
from mxnet.ndarray import NDArray
from mxnet.symbol import Symbol
from relight._engine import ShapeError

__all__ = ["DataParallelExecutorGroup"]


class DataParallelExecutorGroup:
    """Binds a symbol once for each context, and runs all of the executors as one.

    `param_arrays`, `grad_arrays`, `aux_arrays` and `state_arrays` have a list of replicas for each name.
    `data_arrays` and `label_arrays` pair each replica with its slice of the batch.
    """

    def __init__(
        self,
        symbol: Symbol,
        contexts: Sequence[Context],
        workload: Sequence[float],
        data_shapes: Shapes,
        label_shapes: Shapes | None,
        param_names: Sequence[str],
        for_training: bool,
        inputs_need_grad: bool,
        shared_group: "DataParallelExecutorGroup | None" = None,
        logger: Any = logging,
        fixed_param_names: Sequence[str] | None = None,
        grad_req: Any = "write",
        state_names: Sequence[str] | None = None,
        group2ctxs: Any = None,
    ) -> None:
        _check_arguments(symbol)
        self.symbol, self.contexts, self.workload, self.logger = symbol, contexts, workload, logger
        self.for_training, self.inputs_need_grad = for_training, inputs_need_grad
        self.arg_names, self.aux_names = symbol.list_arguments(), symbol.list_auxiliary_states()
        self.param_names, self.fixed_param_names = param_names, fixed_param_names or []
        self.state_names, self.output_names = state_names or [], symbol.list_outputs()
        self.num_outputs = len(self.output_names)
        self.output_layouts = [DataDesc.get_batch_axis(output.attr("__layout__")) for output in symbol]
        self.group2ctxs = _for_each_context(group2ctxs, len(contexts))
        self.grad_req = self._requests(grad_req if for_training else "null", [each[0] for each in data_shapes])
        self.shared_data_arrays: list[dict[str, NDArray]] = (
            shared_group.shared_data_arrays if shared_group else [{} for _ in contexts]
        )
        self.execs: list[Executor] = []
        self.bind_exec(data_shapes, label_shapes, shared_group)

    @property
    def _total_exec_bytes(self) -> int:
        """About how much memory a pass takes on all contexts together. As in MXNet, it counts megabytes."""
        return sum((executor._bound.peak_bytes() or 0) >> 20 for executor in self.execs)

    # Binding.

    def bind_exec(
        self,
        data_shapes: Shapes,
        label_shapes: Shapes | None,
        shared_group: "DataParallelExecutorGroup | None" = None,
        reshape: bool = False,
    ) -> None:
        """Make the executors, or with `reshape` derive them from the first ones. If this fails, nothing changes."""
        data, labels = described(data_shapes), described(label_shapes or ())
        # A label that the symbol does not take is for metrics only.
        inputs = data + [label for label in labels if label.name in self.arg_names]
        batch_size, slices = self._shares(inputs)
        shapes = [{each.name: _shape_of_share(each, rows, batch_size) for each in inputs} for rows in slices]
        if reshape:
            execs = [self._reshaped(*pair) for pair in zip(self._default_execs, shapes, strict=True)]
            for old, new in zip(self.execs, execs, strict=True):
                new._watcher = old._watcher
            self._release()
        else:
            execs = [self._bound(index, each, inputs, shared_group) for index, each in enumerate(shapes)]
            self._default_execs: list[Executor] = execs
        self.execs, self.batch_size, self.slices = execs, batch_size, slices
        self.data_shapes, self.label_shapes = data, None if label_shapes is None else labels
        self.data_names, self.label_names = [each.name for each in data], [each.name for each in labels]
        self.data_layouts, self.label_layouts = list(map(_batch_axis, data)), list(map(_batch_axis, labels))
        self._collect_arrays()

    def reshape(self, data_shapes: Shapes, label_shapes: Shapes | None) -> None:
        """Take inputs of other shapes from now on. The parameters stay the same arrays."""
        if (data_shapes, label_shapes) != (self.data_shapes, self.label_shapes):
            self.bind_exec(data_shapes, label_shapes, reshape=True)

    def decide_slices(self, data_shapes: Shapes) -> list[int]:
        """Share the batch among the contexts, and return each input's batch axis, or -1 if it has none."""
        inputs = described(data_shapes)
        self.batch_size, self.slices = self._shares(inputs)
        return [_batch_axis(each) for each in inputs]

    def install_monitor(self, mon: Any) -> None:
        """Let a `Monitor` watch every executor."""
        for executor in self.execs:
            mon.install(executor)

    # Parameters and states.

    def set_params(
        self, arg_params: Mapping[str, NDArray], aux_params: Mapping[str, NDArray] | None, allow_extra: bool = False
    ) -> None:
        """Copy values to every context."""
        for executor in self.execs:
            executor.copy_params_from(arg_params, aux_params, allow_extra_params=allow_extra)

    def get_params(self, arg_params: Mapping[str, NDArray], aux_params: Mapping[str, NDArray]) -> None:
        """Overwrite the given arrays with the mean of their replicas."""
        kinds = (self.param_names, self.param_arrays, arg_params), (self.aux_names, self.aux_arrays, aux_params)
        for names, arrays, targets in kinds:
            for name, replicas in zip(names, arrays, strict=True):
                if name in targets:
                    mean_of(replicas).copyto(targets[name])

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        """Return the states, each whole or in parts."""
        return _merged(self.state_arrays, [0] * len(self.state_names)) if merge_multi_context else self.state_arrays

    def set_states(self, states: Any = None, value: float | None = None) -> None:
        """Set the states from arrays, each whole or in parts, or all to one number."""
        if (states is None) == (value is None):
            raise AssertionError("give either states or value.")
        if states is None:
            for parts in self.state_arrays:
                for part in parts:
                    part[...] = value
        else:
            _require_enough("states", states, self.state_names)
            for name, state, parts in zip(self.state_names, states, self.state_arrays, strict=False):
                scatter(name, state, parts, axis=0)

    # Running.

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        """Run a batch, or a list with a batch for each context."""
        self._load(data_batch)
        for executor in self.execs:
            executor.forward(is_train=self.for_training if is_train is None else is_train)

    def backward(self, out_grads: Any = None) -> None:
        """Compute the gradients. Each of `out_grads` is cut up as its output is."""
        if not self.for_training:
            raise AssertionError("there are no gradients, since the module was bound with for_training=False.")
        given = [] if out_grads is None else _as_list(out_grads)
        cut = [parts_like(*row) for row in zip(given, self.get_outputs(False), self.output_layouts, strict=False)]
        for index, executor in enumerate(self.execs):
            executor.backward([parts[index].as_in_context(self.contexts[index]) for parts in cut])

    def get_outputs(self, merge_multi_context: bool = True, begin: int = 0, end: int | None = None) -> list[Any]:
        """Return the outputs from `begin` up to `end`, each whole or in parts."""
        outputs = [list(parts) for parts in zip(*[executor.outputs[begin:end] for executor in self.execs], strict=True)]
        return _merged(outputs, self.output_layouts[begin:end]) if merge_multi_context else outputs

    def get_output_shapes(self) -> list[tuple[str, tuple[int, ...]]]:
        """Return the name and shape of each merged output."""
        shapes = map(_joined_shape, self.get_outputs(False), self.output_layouts)
        return list(zip(self.output_names, shapes, strict=True))

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        """Return the gradients of the data, each whole or in parts."""
        if self.input_grad_arrays is None:
            raise AssertionError("the data has no gradients; bind with inputs_need_grad=True.")
        return _merged(self.input_grad_arrays, self.data_layouts) if merge_multi_context else self.input_grad_arrays

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        """Give a metric each context's outputs and labels. If `pre_sliced`, `labels` has a list for each context."""
        count = len((labels[0] if pre_sliced else labels) or ())
        names = self.label_names or [f"label{position}" for position in range(count)]
        if not pre_sliced:
            sizes = [rows.stop - rows.start for rows in self.slices]
            axes = self.label_layouts or [0] * count
            cut = [parts_of(label, sizes, axis) for label, axis in zip(labels or (), axes, strict=False)]
            labels = [[parts[index] for parts in cut] for index in range(len(sizes))]
        for executor, own in zip(self.execs, labels, strict=True):
            outputs = dict(zip(self.output_names, executor.outputs, strict=True))
            eval_metric.update_dict(dict(zip(names, own or (), strict=False)), outputs)

    def _load(self, batch: Any) -> None:
        data, labels = _arrays_of(batch, "data"), _arrays_of(batch, "label")
        _require_enough("data arrays", data, self.data_names)
        rows = [*zip(self.data_names, data, self.data_layouts, strict=False)]
        if labels:
            _require_enough("labels", labels, [name for name in self.label_names if name in self._arguments])
            rows += zip(self.label_names, labels, self.label_layouts, strict=False)
        for name, source, axis in rows:
            if name in self._arguments:
                scatter(name, source, self._arguments[name], axis)

    def _release(self) -> None:
        for executor in self.execs:
            executor._bound.release()

    def _requests(self, grad_req: Any, data_names: Sequence[str]) -> dict[str, str]:
        if isinstance(grad_req, list | tuple):
            if len(grad_req) != len(self.arg_names):
                raise AssertionError(f"grad_req has {len(grad_req)} items, for {len(self.arg_names)} arguments.")
            return dict(zip(self.arg_names, grad_req, strict=True))
        if not isinstance(grad_req, str | Mapping):
            raise ValueError(f"grad_req must be a string, a list or a dict, not {type(grad_req).__name__}.")
        usual, special = (grad_req, {}) if isinstance(grad_req, str) else ("write", dict(grad_req))
        wanted = set(self.param_names).difference(self.fixed_param_names)
        wanted.update(data_names if self.inputs_need_grad else ())
        return {name: usual if name in wanted else "null" for name in self.arg_names} | special

    def _shares(self, inputs: Sequence[DataDesc]) -> tuple[int, list[slice]]:
        """Return the batch size, and each context's rows."""
        for name, shape in inputs:
            if not isinstance(shape, tuple | list):
                raise TypeError(f"the shape of {name} must be a tuple of sizes, not a {type(shape).__name__}.")
        sizes = {each.name: each.shape[axis] for each in inputs if (axis := _batch_axis(each)) >= 0}
        if len(self.contexts) > 1 and len(set(sizes.values())) > 1:
            raise AssertionError(f"inputs that contexts share must have one batch size, but these have {sizes}.")
        batch_size = next(iter(sizes.values()), len(self.contexts))
        return batch_size, _split_input_slice(batch_size, self.workload)

    def _bound(
        self,
        index: int,
        shapes: Mapping[str, Any],
        inputs: Sequence[DataDesc],
        shared: "DataParallelExecutorGroup | None",
    ) -> Executor:
        attrs = self.symbol.attr_dict()  # A variable that states its dtype overrules the iterator.
        dtypes = {each.name: each.dtype for each in inputs if attrs.get(each.name, {}).get("__dtype__", "-1") == "-1"}
        return self.symbol.simple_bind(
            self.contexts[index],
            self.grad_req,
            dtypes,
            None,
            self.group2ctxs[index],
            self.param_names,
            shared.execs[index] if shared else None,
            self.shared_data_arrays[index],
            **shapes,
        )

    def _reshaped(self, executor: Executor, shapes: Mapping[str, Any]) -> Executor:
        # States, and labels that are not given, follow the data. Parameters may not.
        reshaped = executor.reshape(True, True, **shapes)
        before, after = (each.arg_dict | each.aux_dict for each in (executor, reshaped))
        for name in (*self.param_names, *self.aux_names):
            if name not in shapes and before[name].shape != after[name].shape:
                raise ShapeError(
                    f"for inputs of shapes {shapes}, the parameter {name} would go from {before[name].shape} to "
                    f"{after[name].shape}. If it is an input, list it in data_names, label_names or state_names."
                )
        return reshaped

    def _collect_arrays(self) -> None:
        def replicas(names: Sequence[str], arrays: str) -> dict[str, list[Any]]:
            columns = zip(*[getattr(executor, arrays) for executor in self.execs], strict=True)
            return {name: list(column) for name, column in zip(names, columns, strict=True)}

        def with_slices(names: Sequence[str]) -> list[list[tuple[slice, NDArray]]]:
            return [list(zip(self.slices, arguments[name], strict=True)) for name in names if name in arguments]

        arguments, grads = replicas(self.arg_names, "arg_arrays"), replicas(self.arg_names, "grad_arrays")
        self._arguments = arguments
        self.data_arrays = with_slices(self.data_names)
        self.label_arrays = None if self.label_shapes is None else with_slices(self.label_names)
        self.param_arrays = [arguments[name] for name in self.param_names]
        self.state_arrays = [arguments[name] for name in self.state_names]
        self.aux_arrays = list(replicas(self.aux_names, "aux_arrays").values())
        self.grad_arrays: Any = [grads[name] for name in self.param_names] if self.for_training else None
        self.input_grad_arrays = [grads[name] for name in self.data_names] if self.inputs_need_grad else None


def _arrays_of(batch: Any, role: str) -> list[Any]:
    """Return a batch's data or labels. From a list of batches, each comes as a list of parts."""
    if isinstance(batch, list):
        return [list(parts) for parts in zip(*[_arrays_of(part, role) for part in batch], strict=True)]
    arrays = getattr(batch, role, None)
    if role == "data" and not isinstance(arrays, list | tuple):
        raise TypeError(f"expected a DataBatch, whose data is a list of arrays, but got {type(batch).__name__}.")
    return [] if arrays is None else [array for array in arrays if array is not None]


def _batch_axis(desc: DataDesc) -> int:
    axis = DataDesc.get_batch_axis(desc.layout)
    return axis if axis < len(desc.shape) else -1


def _shape_of_share(desc: DataDesc, rows: slice, batch_size: int) -> tuple[int, ...]:
    share = rows.stop - rows.start
    axis = _batch_axis(desc) if share != batch_size else -1
    return tuple(share if at == axis else size for at, size in enumerate(desc.shape))


def _shape_of_whole(desc: DataDesc, value: Any) -> tuple[int, ...]:
    """Return the shape of an array, or of the array that a list of parts would make."""
    if not isinstance(value, list | tuple):
        return value.shape
    return _joined_shape(value, _batch_axis(desc))


def _joined_shape(parts: Sequence[NDArray], axis: int) -> tuple[int, ...]:
    return tuple(
        sum(part.shape[at] for part in parts) if at == axis else size for at, size in enumerate(parts[0].shape)
    )


def _merged(arrays: Sequence[Sequence[NDArray]], axes: Sequence[int]) -> list[NDArray]:
    return [gather(parts, axis) for parts, axis in zip(arrays, axes, strict=True)]


def _require_enough(what: str, given: Sequence[Any], names: Sequence[str]) -> None:
    if len(given) < len(names):
        raise ValueError(f"got {len(given)} {what}, but the module is bound to {list(names)}.")


def _check_arguments(symbol: Symbol) -> None:
    for names in symbol.list_arguments(), symbol.list_auxiliary_states():
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"several variables are named {repeated[0]!r}. Give each layer a name of its own.")


def _for_each_context(group2ctxs: Any, count: int) -> list[Any]:
    """Return a `group2ctx` for each replica, from a list of them, or from a dict of contexts or lists of contexts."""
    if isinstance(group2ctxs, Mapping):
        columns = {group: _as_list(contexts) for group, contexts in group2ctxs.items()}
        if all(len(contexts) in (1, count) for contexts in columns.values()):
            return [{group: each[index % len(each)] for group, each in columns.items()} for index in range(count)]
    elif group2ctxs is None or (isinstance(group2ctxs, list) and len(group2ctxs) == count):
        return group2ctxs or [None] * count
    raise AssertionError(f"group2ctxs must place each group for each of {count} contexts, but is {group2ctxs}.")
