"""One run of an imported graph on Tensors, as a single operator."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from relight._engine import Array
from relight._engine.onnx import inlined
from singa._tracing import current
from singa.autograd._operator import Operator
from singa.autograd._tape import Gradients, fitted, unshared
from singa.singa_wrap import Tensor as Raw
from singa.singa_wrap._tensor import arrays_of, engine_mode, with_own_outputs
from singa.sonnx._programs import Program, Request
from singa.tensor._tensor import Tensor, operand

if TYPE_CHECKING:
    from singa.sonnx._backend import SingaRep


class ImportedGraph(Operator):
    """Runs a program. Outside training it keeps nothing, and runs again if a gradient is asked for after all."""

    def __init__(self, model: "SingaRep", request: Request, program: Program, tensors: Mapping[str, Tensor]) -> None:
        """`tensors` are the model's states and what is given. Those that the program reads are the inputs."""
        super().__init__()
        self.model, self.request, self.tensors, self._program = model, request, tensors, program
        self.input_names = [each for each in program.variables if isinstance(each, str)]
        self._backward: Any = None

    def run(self) -> tuple[Tensor, ...]:
        """Return the wanted values."""
        return self(*[self.tensors[name] for name in self.input_names])

    def _in_order(self, inputs: Sequence[Any], constants: Sequence[Any]) -> list[Any]:
        """Return something for each of the program's variables."""
        of_inputs, of_constants = iter(inputs), iter(constants)
        return [next(of_inputs if isinstance(each, str) else of_constants) for each in self._program.variables]

    def _forward_from(self, xs: Sequence[Raw]) -> list[Raw]:
        program, request = self._program, self.request
        constants = [each for each in program.variables if isinstance(each, Array)]
        self._arrays = self._in_order(arrays_of(xs), constants)
        with engine_mode(request.training):
            if (request.training or program.is_random) and any(self._input_sources):
                results = self._forward_and_keep()
            else:
                results = program.compiled(self._arrays, request.device)
            raws = list(map(Raw._of, results))
            self._show(xs, list(map(Raw._of, constants)), raws)
        for name, values in zip(program.updated, raws[len(request.wanted) :], strict=True):
            self.tensors[name].data._assign(values)
        return raws[: len(request.wanted)]

    def _forward_and_keep(self) -> list[Array]:
        wanted = tuple(self._in_order(list(map(bool, self._input_sources)), [False] * len(self._arrays)))
        results, self._backward = self._program.compiled.forward(self._arrays, self.request.device, wanted)
        return [array.detach() for array in results]

    def _show(self, xs: Sequence[Raw], constants: Sequence[Raw], results: Sequence[Raw]) -> None:
        """Tell a model that is being traced what was computed. The graph's nodes become part of the model's."""
        graph = self._program.compiled.graph
        if graph.is_dynamic:
            current.observer.object("runs an ONNX graph in which values decide shapes, or what runs")

        def formula(*entries: Any) -> Any:
            return inlined(graph, self._in_order(entries, entries[len(xs) :]), self.request.device)

        sources = [self.tensors[name] for name in self.input_names] if self.requires_grad else ()
        current.observer.computed(with_own_outputs(formula), [*xs, *constants], results, sources)

    def backward(self, *dys: Any) -> tuple[Raw | None, ...]:
        """Return the raw gradient of each input that leads to a parameter, and `None` for the others."""
        dys += (None,) * (len(self._output_specs) - len(dys))
        with engine_mode():
            pairs = zip(dys, self._output_specs, strict=True)
            given = [None if dy is None else fitted(operand(dy), spec, "dy") for dy, spec in pairs]
            return tuple(Raw._of(dx) if dx else None for dx in unshared(self._pull(given), given))

    def _pull(self, grads: Gradients) -> Gradients:
        with engine_mode(self.request.training):
            if self._backward is None:
                self._forward_and_keep()
            found = self._backward([*grads, *[None] * len(self._program.updated)])
        gradients = [dx for dx, each in zip(found, self._program.variables, strict=True) if isinstance(each, str)]
        self._without_gradient = {position for position, dx in enumerate(gradients) if dx is None}
        return gradients
