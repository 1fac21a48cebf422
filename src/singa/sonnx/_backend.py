"""Running and training an imported graph."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.backend.base import Backend, BackendRep

from relight._engine import ArgumentError, Array, FormatError
from relight._engine.onnx import FUNCTIONS, RULES, find_weights, held, importing, refuse_unknown
from relight._engine.onnx import models as files
from singa import device as devices
from singa import singa_wrap
from singa.autograd._builtin import is_training
from singa.layer import Layer
from singa.model import Model
from singa.singa_wrap import Device
from singa.singa_wrap import Tensor as Raw
from singa.singa_wrap._tensor import engine_mode
from singa.sonnx._nodes import OnnxNode, Step
from singa.sonnx._operator import ImportedGraph
from singa.sonnx._programs import Programs, Request
from singa.sonnx._writer import OPSET, type_of
from singa.tensor import Tensor


class _Port(NamedTuple):
    name: str
    dtype: int
    shape: list[int]


class _Layer(NamedTuple):
    node: OnnxNode
    operator: Step


def _port(port: importing.Port) -> _Port:
    sizes = [0 if isinstance(size, str) else size for size in port.axes or ()]
    return _Port(port.name, files.code_of(port.type) if port.type else 0, sizes)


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

    def __init__(self, model: onnx.ModelProto, device: str | Device) -> None:
        self.dev = _device(device)
        #: Whether a run that is given no inputs answers in Tensors. Any other answers in the kind that it is given.
        self.is_graph = False
        nodes, opset, initializers, constants, inputs, outputs, defaults = importing.contents_of(model)
        self.layers = [_Layer(node, Step(node, opset)) for node in map(OnnxNode, nodes)]
        self.inputs, self.outputs = list(map(_port, inputs)), list(map(_port, outputs))
        self._ports = {each.name: each for each in (*self.inputs, *self.outputs)}
        #: The axes of each input and output as they were declared, with the names of those that may vary.
        self._axes = {each.name: each.axes for each in (*outputs, *inputs)}
        self._overridable = {each.name for each in inputs} | defaults
        self._constants = constants | initializers
        self.states: dict[str, Tensor] = {}
        self._programs = self._read()
        weights = find_weights(self._programs.operations, self._programs.stored, list(initializers))
        self._untrained = {name for name, is_trained in weights.items() if not is_trained}
        for name, is_trained in weights.items():
            del self._programs.stored[name]
            data = Raw._of(Array.adopt_numpy(self._constants.pop(name)))
            data.ToDevice(self.dev)
            state = self.states[name] = self._named[name] = Tensor(data=data, stores_grad=is_trained)
            state.name = name

    def _read(self) -> Programs:
        types = {each.name: files.dtype_of(each.dtype).name for each in self.inputs}
        types |= {name: type_of(each).name for name, each in (self._constants | self.states).items()}
        fixed = {name: each for name, each in self._constants.items() if not importing.is_table(each)}
        fixed = {name: each for name, each in fixed.items() if name not in self._overridable}
        return Programs([node._proto for node, _ in self.layers], self._opset, types, self._constants, fixed)

    @property
    def _opset(self) -> int:
        return self.layers[0].operator.opset if self.layers else OPSET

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
        casts = tuple([(name, self._cast_from(name, each)) for name, each in given.items()])
        request = Request(casts, tuple(names), recorded, recorded and is_training(), device._place)
        program = self._programs.get(tuple(self.states), request)
        if recorded:
            return list(ImportedGraph(self, request, program, self.states | fed).run())
        tensors = self.states | fed
        arrays = [tensors[each].data._array if isinstance(each, str) else each for each in program.variables]
        with engine_mode():
            found = program.compiled(arrays, request.device)
        return list(map(self._as_array, names, found))

    def forward(self, *inputs: Any, **kwargs: Any) -> list[Any]:
        """Call `run`."""
        return self.run(inputs, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_programs"}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        vars(self).update(saved)
        if "_statistic_names" in saved:  # Release 8e0910d pickled it under this name, and kept no names of axes.
            self._untrained = vars(self).pop("_statistic_names")
            self._axes = {name: tuple(size or "" for size in each.shape) for name, each in self._ports.items()}
        self._programs = self._read()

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

    def _fed(self, name: str, given: Any, device: Device) -> Tensor:
        """Return a Tensor as it is, and an array in the file's type."""
        if isinstance(given, Tensor):
            return given
        values = np.asarray(given)
        if values.dtype.kind not in "fiub":
            raise TypeError(f"a tensor holds real numbers, not {values.dtype}.")
        if (declared := np.dtype(self._programs.types[name])) != values.dtype:
            with np.errstate(invalid="ignore"):
                values, before = values.astype(declared), values
            if (
                declared.kind in "iu"
                and (lost := before[values != (np.trunc(before) if before.dtype.kind == "f" else before)]).size
            ):
                raise ArgumentError(f"{lost[0]} does not fit the input {name!r}, whose type is {declared}.")
        return Tensor(data=Raw._of(held(values, device._place)), requires_grad=False)

    def _cast_from(self, name: str, given: Any) -> str:
        """Return a Tensor's type if it must be cast to the file's. Only for doubles are floats cast."""
        if not isinstance(given, Tensor):
            return ""
        declared, actual = self._programs.types[name], type_of(given).name
        keeps_precision = actual.startswith("float") and declared in ("float16", "float32")
        return "" if keeps_precision or declared == actual else actual

    def _as_array(self, name: str, found: Array) -> NDArray[Any]:
        values = found.to_numpy().astype(self._programs.types[name], copy=False)
        code = self._ports[name].dtype if name in self._ports else 0
        return values.astype(files.dtype_of(code), copy=False) if code else values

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
    _rename_operators = dict.fromkeys([*RULES, *FUNCTIONS])

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str | Device = "CPU", **kwargs: Any) -> SingaRep:
        """Check a model, and load its weights onto a device. SINGA's `init_inputs` and `batch_size` are only hints."""
        if unknown := kwargs.keys() - {"init_inputs", "batch_size", "keep_initializers_as_inputs"}:
            raise TypeError(f"prepare got an unexpected keyword argument {min(unknown)!r}.")
        files.check_model(model)
        return SingaRep(model, device)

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
        refuse_unknown([proto])
        nearest, names = _opset_for(proto), list(filter(None, proto.input))
        given = [inputs[name] for name in names if name in inputs] if isinstance(inputs, Mapping) else inputs
        if len(given) != len(names):
            raise ArgumentError(f"{proto.op_type} takes the inputs {names}, but was given {len(given)} of them.")
        named, outputs = dict(zip(names, given, strict=True)), list(filter(None, proto.output))
        ports = [_described(*pair) for pair in named.items()], [onnx.ValueInfoProto(name=name) for name in outputs]
        model = files.make_model(onnx.helper.make_graph([proto], "node", *ports), opset_version or nearest, "sonnx")
        found = dict(zip(outputs, SingaRep(model, device).run(named), strict=True))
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
