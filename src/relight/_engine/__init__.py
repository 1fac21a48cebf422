"""All that the front ends, `mxnet` and `singa`, may use of the engine. import-linter checks that they use no more.

Arrays, calls, gradients and graphs are here. The modules of this package hold the rest, by subject, so that importing
a front end does not load ONNX or the exporters.
"""

from relight._autograd import tape
from relight._autograd.loops import is_true, rows_of, stacked
from relight._autograd.symbolic import recorded_graph
from relight._autograd.tape import as_grad_req
from relight._autograd.vjp import vjp
from relight._autograd.walk import ancestry, backpropagate
from relight._compiler.inspection import gradient_storage
from relight._compiler.passes.placement import place
from relight._compiler.runtime.compiled import CompiledGraph
from relight._compiler.runtime.executor import BoundGraph
from relight._compiler.runtime.staged import Compiled, compile_graph
from relight._core.ops import registry
from relight._core.ops.attributes import NOT_GIVEN, REQUIRED, Attribute, to_text
from relight._core.ops.call import Call
from relight._core.ops.operator import Op
from relight._core.ops.plan import Plan
from relight._core.ops.rules import conform, filled
from relight._core.ops.value import Value
from relight._core.runtime import dispatch, process, sparse_parts
from relight._core.runtime.array import Array, Storage, wait_for_all
from relight._core.runtime.records import Record, Source
from relight._core.state import modes, random
from relight._core.state.modes import Mode, state, switched
from relight._core.system import host, nested
from relight._core.system.caching import cached_property
from relight._core.system.cores import usable_cores
from relight._core.system.locks import fork_safe_lock
from relight._core.system.text import graphviz_label, inert
from relight._core.types import devices, dtypes
from relight._core.types.devices import CPU, Device, listed_gpu_count
from relight._core.types.dtypes import DType, as_dtype, float16, float32, float64, int64
from relight._core.types.errors import (
    AnomalyError,
    ArgumentError,
    BoundsError,
    DTypeError,
    FormatError,
    MXNetError,
    ShapeError,
    UnsupportedError,
)
from relight._core.types.shapes import (
    Shape,
    broadcast_shapes,
    is_known,
    normalize_axes,
    normalize_axis,
    with_size,
    with_unknowns,
    without_unknowns,
)
from relight._core.types.specs import STORAGE_CODES, Facts, Spec, StorageType
from relight._core.types.unsupported import C_API, RTC, TENSORRT, refuse, why_no_operator
from relight._debug.monitor import Monitor
from relight._debug.profiling import Timer
from relight._graph import control
from relight._graph.build import SHORTHANDS, annotation_key, extract, held_graphs, is_annotation, make_node
from relight._graph.control import subgraphs_of
from relight._graph.fused import unfused
from relight._graph.graph import Entry, Graph, Node, serials
from relight._graph.inference import declared_facts, infer
from relight._legacy import imports as import_hooks
from relight._legacy import install as install_legacy
from relight._legacy.numbers import as_number
