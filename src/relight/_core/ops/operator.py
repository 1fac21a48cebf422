"""How an operator is defined: a plain kernel whose signature is the schema, and hooks beside it.

A hook asks for what it needs by naming it as a parameter. It may name:

- any attribute, the whole `call`, and the switches `training` and `np_shape`;
- any input (`None` if absent, a list if variadic), or `inputs` for all of them;
- `out` for the first output, `outs` for all of them, or an output by its name.

Inputs and outputs come as `Slot`s to inference rules, as `Spec`s to the condition of a faster
kernel and as `Value`s to gradient rules. `docs/architecture.md` walks through an example.
"""

import inspect
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from operator import itemgetter
from types import FunctionType
from typing import Any, Literal, NamedTuple, TypeVar

from relight._core.ops import registry
from relight._core.ops.attributes import REQUIRED, Attribute
from relight._core.ops.call import Call, bind, infer_storage
from relight._core.ops.hooks import names_of
from relight._core.ops.rules import Rule
from relight._core.ops.value import Value
from relight._core.state.cuda_settings import CudnnUse
from relight._core.system.caching import cached_property
from relight._core.types.specs import all_same_dtype, all_same_shape

Function = TypeVar("Function", bound=Callable[..., Any])

#: Keyword parameters of a kernel that the engine fills in, and that users therefore cannot set.
SUPPLIED = {
    "training": "whether the call is part of training",
    "np_shape": "whether NumPy shape mode is on",
    "result": "the Spec that was inferred for the first output",
    "generator": "the device's torch.Generator",
    "into": "a tensor that the kernel may overwrite and return, or None; it can be one of the inputs",
}
_ALWAYS_IN_SCOPE = "call", "inputs", "np_shape", "out", "outs", "training"


class FasterKernel(NamedTuple):
    """A kernel that replaces the plain one when its condition holds."""

    kernel: Callable[..., Any]
    when: Callable[..., bool]
    staged: bool


class SparseKernel(NamedTuple):
    """A kernel for some combinations of storage types."""

    kernel: Callable[..., Any]
    storage: Callable[..., Any]


@dataclass(eq=False, repr=False)
class Op:
    """An operator. Calling it applies it to arrays or to graph entries alike."""

    name: str
    kernel: Callable[..., Any]
    _: KW_ONLY
    aliases: Sequence[str] = ()
    #: Made only by gradient rules and compiler passes: users and files cannot name it.
    internal: bool = False
    doc: str = ""
    #: For an operator that users define: returns the call, on an unregistered `Op`, that some attributes stand for.
    resolve: Callable[[Mapping[str, Any]], Call] | None = None
    registered: bool = True

    #: The inference rules. Storage types follow from the sparse kernels.
    shape: Callable[..., None] = all_same_shape
    dtype: Callable[..., None] = all_same_dtype
    #: The outputs' shapes depend on the inputs' values, so the shape rule states only what it can. A graph runs
    #: in stages around such a call, and only the rules of another such operator may make one.
    dynamic: bool = False
    #: For an operator that only graphs hold, and that has no kernel: `(call, inputs, anchor, training)` gives its
    #: outputs in other operators. Constants are made beside `anchor`. See `relight._graph.expansion`.
    expansion: Callable[..., Any] | None = None
    #: What the outputs of such an operator follow from: its inputs' shapes, their values, or neither.
    follows_from: Literal["shapes", "values", "neither"] = "values"

    #: Hooks whose answers are worked out once for each plan. The kernel and the rules ask for them by name.
    derived: Mapping[str, Callable[..., Any]] = field(default_factory=dict)

    #: For each optional input, a hook that says whether the attributes call for it.
    uses: Mapping[str, Callable[..., bool]] = field(default_factory=dict)
    #: The attribute, such as `num_args`, in which files give the number of variadic inputs.
    counted_by: str | None = None
    #: The names of the outputs, or a hook that returns them. If given, the kernel returns a sequence.
    outputs: Sequence[str] | Callable[..., Sequence[str]] | None = None
    #: How many outputs users see, or a hook. The others only serve the gradient, and carry none.
    visible: int | Callable[..., int] | None = None
    #: The inputs that the kernel changes in place, by name, or a hook that returns their positions.
    state: Sequence[str] | Callable[..., Sequence[int]] = ()
    #: A hook that says whether this call really changes its state.
    updates_when: Callable[..., bool] | bool = True
    #: Whether its state is statistics of the training data. On a CPU, a pass that is only `sampling` leaves them.
    keeps_statistics: bool = False
    #: A hook that says whether this call really draws from its `generator`.
    random_when: Callable[..., bool] | bool = True
    #: A hook that says whether the kernel waits for other devices' calls; see `relight._core.runtime.deferred`.
    is_collective: Callable[..., bool] | bool = False
    #: How many of the last inputs need not be on the call's device, such as numbers that steer the kernel.
    foreign_inputs: int = 0
    #: The `__init__` annotation that a variable gets by feeding one of these inputs.
    initializers: Mapping[str, str] = field(default_factory=dict)

    #: The inputs on which the outputs do not depend smoothly; `True` means all of them.
    no_gradient: Sequence[str] | Literal[True] = ()
    #: Each output element depends only on the inputs' elements at its place, so rules can run on stored values alone.
    elementwise: bool = False
    #: When an input's gradient may be sparse. Otherwise it stands for a dense one; see `_kernels.sparse.gradients`.
    sparse_gradient: Literal["never", "like_input", "always"] = "never"
    #: Whether a graph may try to make one kernel of it and its neighbours. The kernel must read no shape. All
    #: `elementwise` operators are.
    fusible: bool = False
    #: Compute float16 and bfloat16 in float32: everywhere, or only on CPUs if GPU kernels do so themselves.
    widen: Literal["never", "always", "on_cpu"] = "never"
    #: Whether it multiplies matrices, and so runs under `cuda_settings` on a GPU. There BLAS knows no integers, so a
    #: kernel that hands it its inputs as they are, which `widen="on_cpu"` says, multiplies those in main memory.
    needs_blas: bool = False
    #: For a kernel that ATen may hand to cuDNN: how it is to be used, or a hook that says so.
    cudnn: Callable[..., CudnnUse | None] | CudnnUse | None = None
    #: False if the kernel does more than its ATen calls show, such as calling users' code. A CUDA graph repeats only
    #: those calls.
    capturable: bool = True
    #: A promise that outputs need no cast to their inferred dtypes, so that `into` can be offered in every dtype.
    exact_dtypes: bool = False
    #: A promise that outputs never share memory with inputs. Taking `into` makes it too.
    fresh: bool = False
    #: A hook that says whether the first output is simply the first input.
    identity_when: Callable[..., bool] | bool = False
    #: The outputs are another form of a layer's weights, which a compiled graph keeps until those are written.
    prepares_weights: bool = False
    #: Whether some faster kernel can apply an epilogue to its first output; see `Plan.epilogue`.
    takes_epilogue: bool = False
    #: Attributes that the kernel is passed and that choose nothing, so that calls which differ in them share a plan.
    arguments: Sequence[str] = ()
    #: What users call the inputs, if that is not what the kernel does.
    labels: tuple[str, ...] = ()
    #: The names that a hook for `outputs` may return and other hooks ask for.
    optional_outputs: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.doc = self.doc or inspect.getdoc(self.kernel) or ""
        parameters = inspect.signature(self.kernel).parameters.values()
        self.inputs = tuple(p.name for p in parameters if p.kind is not p.KEYWORD_ONLY)
        self.labels = self.labels or self.inputs
        self.variadic = any(p.kind is p.VAR_POSITIONAL for p in parameters)
        self.most_inputs = sys.maxsize if self.variadic else len(self.inputs)
        keywords = [p for p in parameters if p.kind is p.KEYWORD_ONLY]
        self.supplied = frozenset(p.name for p in keywords if p.name in SUPPLIED or p.name in self.derived)
        self.attributes = {
            p.name: Attribute.from_annotation(p.name, p.annotation, REQUIRED if p.default is p.empty else p.default)
            for p in keywords
            if p.name not in self.supplied
        }
        self.fresh = self.fresh or "into" in self.supplied
        self.fusible = self.fusible or self.elementwise
        self.inference = {"shape": self.shape, "dtype": self.dtype, "stype": infer_storage}
        self.keywords = self.supplied.union(self.attributes)
        #: Picks the attributes that are no `arguments`.
        self.fixed_of = itemgetter(*fixed) if (fixed := self.attributes.keys() - self.arguments) else len
        self.inferred_from = tuple({*names_of(self.shape), *names_of(self.dtype)} & {*self.attributes, "call"})
        self.lowering: Callable[..., Any] | None = None
        self.rules: list[Rule] = []
        self.faster_kernels: list[FasterKernel] = []
        self.sparse_kernels: list[SparseKernel] = []
        self._check([*self.uses.values(), self.outputs, self.visible, self.state], only=self.attributes)
        self._check([self.shape], only=self._given_names)
        self._check([self.dtype], only=self._given_names.difference(self.arguments))
        for at, hook in enumerate(self.derived.values()):
            self._check([hook], only=self._given_names.union(list(self.derived)[:at]))
        self._check([self.identity_when, self.cudnn])
        self._check([self.updates_when, self.random_when, self.is_collective], only={*fixed, "training"})
        named = self.uses, self.initializers, self.state, self.no_gradient
        self._check_names([name for names in named if isinstance(names, Iterable) for name in names], self.inputs)
        self._check_names(self.arguments, self.keywords)
        if self.registered:
            registry.register(self)

    @cached_property
    def bare(self) -> Call:
        """The call that is given no attributes."""
        return self.bind()

    @property
    def family(self) -> str:
        """The module that defines it, such as `nn.pooling`."""
        return self.kernel.__module__.removeprefix("relight._ops.")

    def bind(self, /, **attrs: Any) -> Call:
        """Check and parse the attributes."""
        return bind(self, attrs) if self.resolve is None else self.resolve(attrs)

    def __call__(self, *inputs: Value | None, **attrs: Any) -> Any:
        """Apply the operator. Return its output, or a list if it can have several visible ones."""
        present = [value for value in inputs if value is not None]
        results = present[0].apply(bind(self, attrs) if attrs else self.bare, present)
        return results if len(results) != 1 or callable(self.outputs) else results[0]

    def gradient(
        self, *inputs: str, when: Callable[..., bool] | bool = True, rename: Mapping[str, str] | None = None
    ) -> Callable[[Function], Function]:
        """Register the rule for the gradient of these inputs; see `relight._core.ops.rules`.

        `when` is a hook that limits the rule to some calls, so that each case keeps only what it needs.
        `rename` maps the rule's parameters to this operator's names, so that operators can share a rule.
        """

        def register(function: Function) -> Function:
            rule = Rule(inputs, function, when, rename or {})
            self._check_names(rule.wants.values(), self._scope_names.union(["grad", "grads", "needed"]))
            self._check_names(inputs, self.inputs)
            self._check([when], "needed")
            self.rules.append(rule)
            return function

        return register

    def faster(self, when: Callable[..., bool], staged: bool = False) -> Callable[[Function], Function]:
        """Register a kernel for the calls that `when` accepts. It names only the keywords that it needs.

        With `staged`, what is registered is a hook that returns the kernel, having done once what each call needs.
        If it names `epilogue`, its kernel applies that too; see `Plan.epilogue`.
        """

        def register(kernel: Function) -> Function:
            self._check([when])
            if staged:
                self._check([kernel], "epilogue")
            else:
                self._check_keywords(kernel)
            self.faster_kernels.append(FasterKernel(kernel, when, staged))
            return kernel

        return register

    def sparse(self, storage: Callable[..., Any]) -> Callable[[Function], Function]:
        """Register a kernel that takes or returns `Sparse` arrays. It names only the keywords that it needs.

        `storage` is a hook that sees each input as its storage type. It returns the output's, or a list
        for several, or `None` to decline. If all decline, the plain kernel runs on dense copies.
        """

        def register(kernel: Function) -> Function:
            self._check([storage], only=self._given_names)
            self._check_keywords(kernel)
            self.sparse_kernels.append(SparseKernel(kernel, storage))
            return kernel

        return register

    def lowers(self, hook: Function) -> Function:
        """Register a hook that spells a call on dense arrays in canonical operators, or returns `None`.

        It gets the inputs that it names as `Value`s, and the outputs as `Spec`s. The gradient must be the same.
        """
        self._check([hook])
        self.lowering = hook
        return hook

    def respelled(self, name: str, *aliases: str, **changes: Any) -> "Op":
        """Register the same operator, with its rules and kernels, under a name that saved graphs keep.

        `changes` may give it other `labels`, or a stricter `shape` or `dtype` rule.
        """
        twin = replace(self, name=name, aliases=aliases, **changes)
        twin.rules, twin.faster_kernels, twin.sparse_kernels = self.rules, self.faster_kernels, self.sparse_kernels
        twin.lowers(lambda inputs, call: self(*inputs, **call.attrs))
        return twin

    def _check(self, hooks: Iterable[Any], *extra: str, only: Collection[str] | None = None) -> None:
        """Refuse a hook that asks for something which it would not be given."""
        for hook in filter(callable, hooks):
            self._check_names(names_of(hook), self._scope_names.union(extra) if only is None else only)

    def _check_keywords(self, kernel: Callable[..., Any]) -> None:
        """A misspelt keyword that has a default would never be passed, and nothing would fail."""
        if type(kernel) is FunctionType:
            code = kernel.__code__
            keywords = code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]
            self._check_names(keywords, self.keywords.union(["result", "into"]))

    def _check_names(self, names: Iterable[str], known: Collection[str]) -> None:
        if self.registered and (unknown := [name for name in names if name not in known]):
            raise TypeError(f"{self.name} has nothing called {', '.join(unknown)} here; there is only {sorted(known)}.")

    @cached_property
    def _given_names(self) -> frozenset[str]:
        """What there is before a plan is made, and so before anything is `derived`."""
        outputs = self.optional_outputs if callable(self.outputs) else self.outputs or ()
        return frozenset([*_ALWAYS_IN_SCOPE, *self.inputs, *outputs, *self.attributes])

    @cached_property
    def _scope_names(self) -> frozenset[str]:
        return self._given_names.union(self.derived)

    def __repr__(self) -> str:
        return f"<operator {self.name}>"


def op(name: str, *aliases: str, **properties: Any) -> Callable[[Callable[..., Any]], Op]:
    """Define an operator from its plain kernel. The properties are the fields of `Op`."""
    return lambda kernel: Op(name, kernel, aliases=aliases, **properties)
