"""Running and training an imported graph."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.backend.base import Backend, BackendRep

from relight._engine import ArgumentError, FormatError, UnsupportedError
from relight._engine.onnx import models as files
from singa import device as devices
from singa import singa_wrap, tensor
from singa.autograd._builtin import is_training
from singa.layer import Layer
from singa.model import Model
from singa.singa_wrap import Device
from singa.singa_wrap._tensor import FLOAT64
from singa.sonnx._import_math import converted, in_dtype
from singa.sonnx._nodes import OnnxNode, Step, constant_of, refuse_unknown
from singa.sonnx._rules import RULES, Datum, as_tensor, is_float
from singa.sonnx._types import DType, holder_of, type_of
from singa.tensor import Tensor

#: The version of the operators that SINGA writes, and by which it reads a node that has no model.
OPSET = 11
#: Attention masks shut a position out with this, or with anything lower. No learned weight is so low.
_MASKED = -1e4


class _Port(NamedTuple):
    name: str
    dtype: int
    shape: list[int]


class _Layer(NamedTuple):
    node: OnnxNode
    operator: Step


def _port(info: onnx.ValueInfoProto) -> _Port:
    if (kind := info.type.WhichOneof("value")) not in ("tensor_type", None):
        raise UnsupportedError(f"{info.name!r} has a {kind}, and only tensors are supported.")
    if code := info.type.tensor_type.elem_type:
        files.dtype_of(code)
    return _Port(info.name, code, [axis.dim_value for axis in info.type.tensor_type.shape.dim])


def _is_mask(values: NDArray[Any]) -> bool:
    """Return whether an initializer must not be trained, since decaying or squaring it would give NaN."""
    return values.dtype.kind == "f" and bool((values <= _MASKED).any() or not np.isfinite(values).all())


def _device(given: str | Device) -> Device:
    if isinstance(given, Device):
        return given
    kind, _, number = str(given).upper().partition(":")
    if kind not in ("CPU", "CUDA", "GPU") or not (number or "0").isdecimal():
        raise ArgumentError(f"a device, 'CPU', 'CUDA' or 'CUDA:n' is needed, not {given!r}.")
    return devices.get_default_device() if kind == "CPU" else devices.create_cuda_gpu_on(int(number or 0))


class SingaRep(Layer, BackendRep):
    """An imported graph. It is a layer, whose states are the graph's float initializers that have axes.

    `states` holds those by their names in the file. `inputs` and `outputs` list a `name`, a `dtype` and a `shape`
    for each, and `layers` lists a `node` and an `operator` for each node that is no constant.
    """

    def __init__(self, graph: onnx.GraphProto, opset: int, device: str | Device) -> None:
        self.dev = _device(device)
        #: Whether a run that is given no inputs answers in Tensors. Any other answers in the kind that it is given.
        self.is_graph = False
        nodes = [OnnxNode(node) for node in graph.node]
        refuse_unknown(nodes)
        if graph.sparse_initializer:
            raise UnsupportedError("sparse initializers are not supported.")
        for position, node in enumerate(nodes):
            node.name = node.name or f"{node.op_type}_{position}"
        stored = {each.name: files.from_proto(each) for each in graph.initializer}
        # PyTorch writes weights that merely happen to be equal as one initializer and copies. They must train apart.
        copies = [node for node in nodes if node.op_type == "Identity" and node.inputs[0] in stored]
        stored |= {node.outputs[0]: stored[node.inputs[0]] for node in copies}
        settled = {*copies, *(node for node in nodes if node.op_type == "Constant")}
        self.layers = [_Layer(node, Step(node, opset)) for node in nodes if node not in settled]
        self.inputs = [_port(info) for info in graph.input if info.name not in stored]
        self.outputs = [_port(info) for info in graph.output]
        self._overridable = {info.name for info in graph.input} - {node.inputs[0] for node in copies}
        self._ports = {each.name: each for each in (*self.inputs, *self.outputs)}
        self._constants = {node.outputs[0]: constant_of(node) for node in nodes if node.op_type == "Constant"}
        self.states: dict[str, Tensor] = {}
        statistics = {name for node in nodes if node.op_type == "BatchNormalization" for name in node.inputs[3:]}
        operands = {name for _, step in self.layers for name in step.operands}
        fixed = statistics | {name for name, values in stored.items() if _is_mask(values)}
        for name, values in stored.items():
            if values.dtype.kind == "f" and values.ndim and name in operands:
                state = self.states[name] = self._named[name] = Tensor((), self.dev, holder_of(values.dtype), values)
                state.name, state.stores_grad = name, name not in fixed
            else:
                self._constants[name] = values
        self._untrained = fixed

    def run(self, inputs: Any, *, last_layers: int | None = None, aux_output: Iterable[str] = ()) -> list[Any]:  # type: ignore[override]
        """Return the outputs, followed by the values named in `aux_output`. `inputs` is a list, or a dict by name.

        Tensors give Tensors, which can be trained through. Arrays give arrays, and are always run as in inference.
        `last_layers` is the position in `layers` of the node to stop at. As in SINGA, -1 and -3 leave out the last.
        """
        given = self._by_name(inputs)
        first = next((each for each in given.values() if isinstance(each, Tensor)), None)
        recorded = first is not None or (self.is_graph and not given)
        if first is not None:
            self._follow(first)
        device = self._device_now(first)
        layers = self.layers[: self._layer_count(last_layers)]
        whole = len(layers) == len(self.layers)
        names = [each.name for each in self.outputs] if whole else list(filter(None, layers[-1].node.outputs))
        names = list(dict.fromkeys([*names, *([aux_output] if isinstance(aux_output, str) else aux_output)]))
        fed = {name: self._fed(name, each, device) for name, each in given.items()}
        found, types = self._evaluate([step for _, step in layers], fed, names, device, recorded and is_training())
        if recorded:
            return [_for_singa(as_tensor(found[name], device)) for name in names]
        return [self._as_array(name, found[name], types[name]) for name in names]

    def forward(self, *inputs: Any, **kwargs: Any) -> list[Any]:
        """Call `run`."""
        return self.run(inputs, **kwargs)

    def __setstate__(self, saved: dict[str, Any]) -> None:
        vars(self).update(saved)
        if "_statistic_names" in saved:  # Release 8e0910d pickled it under this name.
            self._untrained = vars(self).pop("_statistic_names")

    def _own(self, statistics: bool) -> list[Tensor]:
        return [state for name, state in self.states.items() if statistics or name not in self._untrained]

    def _device_now(self, first: Tensor | None) -> Device:
        example = first or next(iter(self.states.values()), None)
        return example.device if example else self.dev

    def _by_name(self, inputs: Any) -> dict[str, Any]:
        names = [each.name for each in self.inputs]
        if isinstance(inputs, Mapping):
            if not set(names) <= inputs.keys() <= self._overridable:
                raise ArgumentError(f"the model's inputs are {names}, not {list(inputs)}.")
            return dict(inputs)
        inputs = [inputs] if isinstance(inputs, Tensor | np.ndarray) else list(inputs)
        if len(inputs) != len(names):
            raise ArgumentError(f"the model's inputs are {names}, but it was given {len(inputs)}.")
        return dict(zip(names, inputs, strict=True))

    def _declared(self, name: str) -> DType | None:
        if name in self._ports:
            return files.dtype_of(code) if (code := self._ports[name].dtype) else None
        return type_of(self.states[name] if name in self.states else self._constants[name])

    def _fed(self, name: str, given: Any, device: Device) -> tuple[Tensor, DType]:
        """Return an input in the file's type. A Tensor of floats keeps its precision, unless that says double."""
        declared = self._declared(name)
        if isinstance(given, Tensor):
            if declared is None or (is_float(given) and declared in (np.float16, np.float32)):
                return given, type_of(given)
            return converted(given, declared), declared
        values = np.asarray(given)
        holder_of(values.dtype)
        if declared is not None and declared != values.dtype:
            with np.errstate(invalid="ignore"):
                values, before = values.astype(declared), values
            if (
                declared.kind in "iu"
                and (lost := before[values != (np.trunc(before) if before.dtype.kind == "f" else before)]).size
            ):
                raise ArgumentError(f"{lost[0]} does not fit the input {name!r}, whose type is {declared}.")
        return as_tensor(values, device), values.dtype

    def _as_array(self, name: str, found: Datum, dtype: DType) -> Any:
        values = tensor.to_numpy(found) if isinstance(found, Tensor) else found.copy()
        code = self._ports[name].dtype if name in self._ports else 0
        return values.astype(dtype, copy=False).astype(files.dtype_of(code) if code else dtype, copy=False)

    def _layer_count(self, last_layers: int | None) -> int:
        total = len(self.layers)
        if last_layers is None:
            return total
        # SINGA 5 counts from the end in this way, and its examples say -3. Its -1 wraps round to the first node.
        if last_layers == -1:
            count = max(total - 1, 1)
        else:
            count = last_layers + 1 if last_layers >= 0 else total + last_layers + 2
        if not 0 < count <= total:
            raise ArgumentError(f"last_layers is {last_layers}, but the model has {total} layers.")
        return count

    def _evaluate(
        self,
        steps: Sequence[Step],
        fed: Mapping[str, tuple[Tensor, DType]],
        names: Sequence[str],
        device: Device,
        training: bool,
    ) -> tuple[dict[str, Datum], dict[str, DType]]:
        values: dict[str, Any] = {**self._constants, **self.states}
        types = {name: type_of(each) for name, each in values.items()}
        for name, (given, dtype) in fed.items():
            values[name], types[name] = given, dtype
        if unknown := set(names) - values.keys() - {name for step in steps for name in step.node.outputs}:
            raise ArgumentError(f"the layers that are run give no value named {min(unknown)!r}.")
        last_reader = {name: step for step in steps for name in step.inputs if name and name not in names}
        for step in steps:
            inputs = [values[name] if name else None for name in step.inputs]
            for name, found, dtype in step.run(inputs, list(map(types.get, step.inputs)), device, training):
                values[name], types[name] = found, dtype
            for name in step.inputs:
                if last_reader.get(name) is step:
                    values.pop(name, None)
        return values, types


def _for_singa(x: Tensor) -> Tensor:
    """Return an output for SINGA's layers and losses, which have no doubles. An int64 stays, since it may not fit."""
    return in_dtype(x, tensor.float32) if x.dtype == FLOAT64 else x


class _NodeOutputs(list[Any]):
    """A list that can also be read as a mapping from the outputs' names, which is what SINGA returns."""

    def __init__(self, named: dict[str, Any]) -> None:
        super().__init__(named.values())
        self._named, self.keys, self.values, self.items = named, named.keys, named.values, named.items

    def __getitem__(self, key: Any) -> Any:
        return self._named[key] if isinstance(key, str) else super().__getitem__(key)


def _opset_for(node: onnx.NodeProto) -> int:
    """Return SINGA's opset if the node is valid in it, and else the nearest one in which it is, newer ones first."""
    context = onnx.checker.C.CheckerContext()
    context.ir_version, problem = onnx.IR_VERSION, None
    for opset in [*range(OPSET, onnx.defs.onnx_opset_version() + 1), *range(OPSET - 1, 0, -1)]:
        context.opset_imports = {node.domain: opset}
        try:
            onnx.checker.check_node(node, context)
        except onnx.checker.ValidationError as error:
            problem = problem or error
        else:
            return opset
    raise FormatError(f"this is no valid ONNX node: {problem}")


def _described(name: str, given: Any) -> onnx.ValueInfoProto:
    dtype = type_of(given if isinstance(given, Tensor) else np.asarray(given))
    return onnx.helper.make_tensor_value_info(name, files.code_of(dtype), None)


class SingaBackend(Backend):
    """ONNX's standard interface to a runtime."""

    #: SINGA's own tests read the supported operators from these keys.
    _rename_operators = RULES

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str | Device = "CPU", **kwargs: Any) -> SingaRep:
        """Check a model, and load its weights onto a device. SINGA's `init_inputs` and `batch_size` are only hints."""
        if unknown := kwargs.keys() - {"init_inputs", "batch_size", "keep_initializers_as_inputs"}:
            raise TypeError(f"prepare got an unexpected keyword argument {min(unknown)!r}.")
        files.check_model(model)
        return SingaRep(model.graph, files.opset_of(model), device)

    @classmethod
    def run_node(  # type: ignore[override]
        cls,
        node: onnx.NodeProto | OnnxNode,
        inputs: Sequence[Any] | Mapping[str, Any],
        device: str | Device = "CPU",
        opset_version: int | None = None,
    ) -> Any:
        """Run one node. A list of inputs gives a list and a dict gives a dict, of Tensors or of arrays as given."""
        proto = node._proto if isinstance(node, OnnxNode) else node
        refuse_unknown([OnnxNode(proto)])
        nearest, names = _opset_for(proto), list(filter(None, proto.input))
        given = [inputs[name] for name in names if name in inputs] if isinstance(inputs, Mapping) else inputs
        if len(given) != len(names):
            raise ArgumentError(f"{proto.op_type} takes the inputs {names}, but was given {len(given)} of them.")
        named, outputs = dict(zip(names, given, strict=True)), list(filter(None, proto.output))
        ports = [_described(*pair) for pair in named.items()], [onnx.ValueInfoProto(name=name) for name in outputs]
        model = files.make_model(onnx.helper.make_graph([proto], "node", *ports), opset_version or nearest, "sonnx")
        graph = onnx.shape_inference.infer_shapes(model).graph  # For the outputs' dtypes.
        found = dict(zip(outputs, SingaRep(graph, opset_version or nearest, device).run(named), strict=True))
        return found if isinstance(inputs, Mapping) else _NodeOutputs(found)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Return whether "CPU" or "CUDA" can be used here."""
        return device == "CPU" or (device.startswith("CUDA") and bool(singa_wrap.USE_CUDA))


class SONNXModel(Model):
    """A model whose `forward` runs an imported graph, `sg_ir`. A subclass may add layers and `train_one_batch`."""

    def __init__(self, onnx_model: onnx.ModelProto) -> None:
        super().__init__()
        self.sg_ir = SingaBackend.prepare(onnx_model)
        self.sg_ir.is_graph = True

    def forward(self, *input: Tensor, aux_output: Iterable[str] = (), **kwargs: Any) -> Any:
        """Return the list of outputs. The keywords are those of `SingaRep.run`."""
        return self.sg_ir.run(input, aux_output=aux_output, **kwargs)
