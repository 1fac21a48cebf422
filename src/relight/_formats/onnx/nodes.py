"""Reading ONNX's nodes as operations: their attributes, their subgraphs and the types of their values."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

from relight._core.types.errors import FormatError, MXNetError, UnsupportedError
from relight._formats.onnx.models import code_of, dtype_of, from_proto, is_standard, opset_of
from relight._graph.control import check_depth
from relight._onnx.constants import MAX_FOLDED
from relight._onnx.operations import Body, Operation, constant_operation
from relight._onnx.rule import RULES

#: ONNX defines these by other operators, and they are read as that definition.
FUNCTIONS = frozenset(
    "AffineGrid Attention BlackmanWindow CenterCropPad DynamicQuantizeLinear GeGLU GroupedMatMul "
    "HammingWindow HannWindow LinearAttention LogCumSumExp MeanVarianceNormalization NegativeLogLikelihoodLoss "
    "SoftmaxCrossEntropyLoss SwiGLU".split()
)
#: In opsets before 6, this told a runtime which inputs it might overwrite.
_MEMORY_HINT = "consumed_inputs"
_CONSTANT_DTYPES = {"value": None, "value_float": "f4", "value_floats": "f4", "value_int": "i8", "value_ints": "i8"}
#: The type of an output that neither an input nor an attribute gives. Otherwise it is the first input's.
_USUAL_TYPES = dict.fromkeys(["ConstantOfShape", "RandomNormal", "RandomUniform", "LayerNormalization"], "float32")
_USUAL_TYPES |= {"QuantizeLinear": "uint8"}


def op_type_of(node: onnx.NodeProto) -> str:
    """Return a node's operator, with its domain unless that is the standard one."""
    return str(node.op_type) if is_standard(node.domain) else f"{node.domain}.{node.op_type}"


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Yield some nodes, and those of their subgraphs."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        pending += [inner for each in node.attribute if each.HasField("g") for inner in each.g.node]


def refuse_unknown(nodes: Iterable[onnx.NodeProto]) -> None:
    """Name all the operators that cannot be read, at once."""
    if unknown := set(map(op_type_of, all_nodes(nodes))) - {*RULES, *FUNCTIONS}:
        raise UnsupportedError(f"these ONNX operators are not supported: {', '.join(sorted(unknown)):.2000}.")


@contextmanager
def _blaming(node: onnx.NodeProto) -> Iterator[None]:
    """Name the node in any error. A file's settings can be anything, so what they provoke is the file's fault."""
    try:
        yield
    except Warning:
        raise
    except Exception as error:
        kind = type(error) if isinstance(error, MXNetError) else FormatError
        raise kind(f"{node.op_type} (node {node.name!r}): {error}") from error


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_decoded, value))
    if isinstance(value, onnx.TensorProto):
        return from_proto(value)
    if not isinstance(value, bytes | int | float | onnx.GraphProto):
        raise UnsupportedError(f"an attribute that is a {type(value).__name__} is not supported.")
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def constant_of(node: onnx.NodeProto) -> NDArray[Any]:
    """Return the value of a `Constant`."""
    with _blaming(node):
        if len(node.attribute) != 1:
            raise FormatError(f"one value is needed, not {len(node.attribute)}.")
        if (name := node.attribute[0].name) not in _CONSTANT_DTYPES:
            raise UnsupportedError(f"the attribute {name!r} is not supported.")
        return np.asarray(_decoded(onnx.helper.get_attribute_value(node.attribute[0])), _CONSTANT_DTYPES[name])


def _trimmed(names: Sequence[str]) -> tuple[str, ...]:
    """Drop the empty names at the end. Each stands for an optional input or output."""
    return tuple(names[: max((at + 1 for at, name in enumerate(names) if name), default=0)])


class _Scope(NamedTuple):
    """Where nodes are read: in the main graph, in a subgraph or in a function."""

    opset: int
    #: What makes the names of its own values distinct from all others.
    prefix: str
    #: The distinct name of each value that it can read, if that is not the value's own.
    names: MutableMapping[str, str]
    #: The attributes of the node that a function stands for.
    bound: Mapping[str, onnx.AttributeProto]
    depth: int = 0


class NodeReader:
    """Turns nodes into operations, in which every value has a name of its own and a type."""

    def __init__(self, types: Mapping[str, str], fixed: Mapping[str, NDArray[Any]]) -> None:
        """`types` are those of the inputs and the stored values. Of the values that are `fixed`, a body copies some."""
        self.types, self._fixed = {"": "", **types}, dict(fixed)
        #: The stored values of subgraphs and functions.
        self.stored: dict[str, NDArray[Any]] = {}
        self._scopes = 0

    def read(self, nodes: Sequence[onnx.NodeProto], opset: int) -> list[Operation]:
        """Return the operations of a model's own nodes."""
        refuse_unknown(nodes)
        return self._read(nodes, _Scope(opset, "", {}, {}))

    def _read(self, nodes: Iterable[onnx.NodeProto], scope: _Scope) -> list[Operation]:
        check_depth(scope.depth)
        operations = []
        for node in map(lambda node: _with_bound_attributes(node, scope.bound), nodes):  # noqa: C417
            if node.op_type == "Constant":
                self._store(node.output[0], constant_of(node), scope)
                continue
            with _blaming(node):
                inputs = tuple(scope.names.get(name, name) for name in node.input)
                if missing := [name for name in inputs if name not in self.types]:
                    raise FormatError(f"it reads {missing[0]!r}, which nothing gives.")
                outputs = tuple(self._named(name, scope) for name in node.output)
                if node.op_type in FUNCTIONS:
                    operations += self._inlined(node, inputs, outputs, scope)
                else:
                    operations.append(self._operation(node, inputs, outputs, scope))
        return operations

    def _named(self, name: str, scope: _Scope) -> str:
        if name and scope.prefix:
            scope.names[name] = scope.prefix + name
        return scope.names.get(name, name)

    def _store(self, name: str, values: NDArray[Any], scope: _Scope) -> None:
        name = self._named(name, scope)
        self.stored[name] = self._fixed[name] = values
        self.types[name] = values.dtype.name

    def _inner(self, node: onnx.NodeProto, scope: _Scope, **changes: Any) -> _Scope:
        self._scopes += 1
        return scope._replace(
            prefix=f"{scope.prefix}{node.name:.100}/{self._scopes}/", depth=scope.depth + 1, **changes
        )

    def _operation(
        self, node: onnx.NodeProto, inputs: tuple[str, ...], outputs: tuple[str, ...], scope: _Scope
    ) -> Operation:
        op_type, schema = op_type_of(node), onnx.defs.get_schema(node.op_type, scope.opset)
        if op_type not in RULES or (op_type == "Scan" and scope.opset < 9):
            raise UnsupportedError(f"{op_type} of opset {scope.opset} is not supported.")
        given = {each.name: each for each in node.attribute if each.name != _MEMORY_HINT}
        attributes = {name: _decoded(onnx.helper.get_attribute_value(each)) for name, each in given.items()}
        outputs = outputs if RULES[op_type].outputs is None else _trimmed(outputs)
        if graphs := {name: each for name, each in attributes.items() if isinstance(each, onnx.GraphProto)}:
            types = [self.types[name] for name in inputs]
            types = {"If": [], "Loop": ["int64", "bool", *types[2:]]}.get(op_type, types)
            bodies = {name: self._body(graph, types, self._inner(node, scope)) for name, graph in graphs.items()}
            captured = list(dict.fromkeys(name for body in bodies.values() for name in body.captured))
            for body in bodies.values():
                body.captured = captured
            attributes, inputs = attributes | bodies, (*inputs, *captured)
            found = next(iter(bodies.values())).output_types[op_type == "Loop" :]
        else:
            inputs = _trimmed(inputs)
            found = [self._output_type(schema, at, inputs, attributes) for at in range(len(outputs))]
        self.types.update({name: type for name, type in zip(outputs, found, strict=True) if name})
        input_types, output_types = (tuple(self.types[name] for name in side) for side in (inputs, outputs))
        name = scope.prefix + (node.name or op_type)
        operation = Operation(op_type, name, scope.opset, inputs, outputs, attributes, input_types, output_types)
        RULES[op_type].check(operation)
        return operation

    def _output_type(
        self, schema: onnx.defs.OpSchema, position: int, inputs: Sequence[str], attributes: dict[str, Any]
    ) -> str:
        parameter = schema.outputs[min(position, len(schema.outputs) - 1)].type_str
        constraints = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
        allowed = constraints.get(parameter, [parameter])
        if len(allowed) == 1:
            return _type_named(allowed[0].removeprefix("tensor(")[:-1].upper())
        if named := attributes.get("to") or attributes.get("dtype") or attributes.get("output_dtype"):
            return _type_named(named)
        formal = [schema.inputs[min(at, len(schema.inputs) - 1)].type_str for at in range(len(inputs))]
        shared = [self.types[name] for name, each in zip(inputs, formal, strict=True) if name and each == parameter]
        # SINGA's own files compute with truth values as floats, and mix types, which ONNX does not allow.
        if floats := [type for type in shared if type.startswith("float")]:
            return np.result_type(*floats).name
        if shared:
            common = np.result_type(*shared).name
            return "float32" if common == "bool" and "tensor(bool)" not in allowed else common
        if isinstance(attributes.get("value"), np.ndarray):
            return attributes["value"].dtype.name
        return _USUAL_TYPES.get(schema.name) or self.types[inputs[schema.name == "DequantizeLinear"]]

    def _body(self, graph: onnx.GraphProto, types: Sequence[str], scope: _Scope) -> Body:
        scope = scope._replace(names=ChainMap({}, scope.names))
        inputs = [self._named(port.name, scope) for port in graph.input]
        self.types.update(zip(inputs, types, strict=True))
        for tensor in graph.initializer:
            self._store(tensor.name, from_proto(tensor), scope)
        operations = self._read(graph.node, scope)
        outputs = [scope.names.get(port.name, port.name) for port in graph.output]
        own = {"", *inputs, *(name for each in operations for name in each.outputs)}
        read = dict.fromkeys([*(name for each in operations for name in each.inputs), *outputs])
        outer = [name for name in read if name not in own]
        # As a copy, a constant can be a setting without making its node dynamic.
        copied = {
            name: self._fixed[name] for name in outer if name in self._fixed and self._fixed[name].size <= MAX_FOLDED
        }
        operations = [*map(constant_operation, copied, copied.values()), *operations]
        captured = [name for name in outer if name not in copied]
        return Body(inputs, captured, outputs, [self.types[name] for name in outputs], operations)

    def _inlined(
        self, node: onnx.NodeProto, inputs: Sequence[str], outputs: Sequence[str], scope: _Scope
    ) -> list[Operation]:
        schema = onnx.defs.get_schema(node.op_type, scope.opset)
        function = _definition(schema, node, [self.types[name] for name in inputs], scope.opset)
        defaults = {name: each.default_value for name, each in schema.attributes.items() if each.default_value.type}
        names = dict.fromkeys(function.input, "") | dict(zip(function.input, inputs, strict=False))
        bound = defaults | {each.name: each for each in node.attribute}
        inner = self._inner(node, scope, opset=opset_of(function), names=names, bound=bound)
        operations = self._read(function.node, inner)
        for source, name in zip(map(names.get, function.output), outputs, strict=False):
            if name:
                self.types[name] = self.types[source or "?"]
                types = (self.types[name],)
                operations.append(
                    Operation("Identity", scope.prefix + node.name, 1, (source or "",), (name,), {}, types, types)
                )
        return operations


def _type_named(given: int | str) -> str:
    return dtype_of(onnx.TensorProto.DataType.Value(given) if isinstance(given, str) else given).name


def _definition(schema: Any, node: onnx.NodeProto, types: Sequence[str], opset: int) -> onnx.FunctionProto:
    """Return the nodes by which ONNX defines an operator, in the nearest opset that it has them for."""
    is_general = not schema.has_context_dependent_function
    versions = schema.function_opset_versions if is_general else schema.context_dependent_function_opset_versions
    version = max([each for each in versions if each <= opset], default=min(versions))
    if is_general:
        return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version))
    protos = [onnx.helper.make_tensor_type_proto(code_of(type), None) if type else onnx.TypeProto() for type in types]
    described = node.SerializeToString(), [each.SerializeToString() for each in protos]
    function = onnx.FunctionProto.FromString(
        schema.get_context_dependent_function_with_opset_version(version, *described)
    )
    if not function.node:
        raise UnsupportedError("this form is not supported.")
    return function


def _with_bound_attributes(node: onnx.NodeProto, bound: Mapping[str, onnx.AttributeProto]) -> onnx.NodeProto:
    """Replace a function's references to attributes by those of the node that it stands for."""
    if not any(each.ref_attr_name for each in node.attribute):
        return node
    twin = onnx.NodeProto(
        op_type=node.op_type, name=node.name, domain=node.domain, input=node.input, output=node.output
    )
    for each in node.attribute:
        if not each.ref_attr_name or each.ref_attr_name in bound:
            twin.attribute.append(bound.get(each.ref_attr_name, each))
            twin.attribute[-1].name = each.name
    return twin
