"""Blocks: trees of layers with their parameters."""

import json
import os
import re
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, Self

from mxnet import ndarray
from mxnet._pickled import from_mxnet
from mxnet.gluon.block import _structure
from mxnet.gluon.block._nesting import check_one_kind
from mxnet.gluon.block._scope import _BlockScope
from mxnet.gluon.block._summary import summarize
from mxnet.gluon.parameter import Parameter, ParameterDict
from mxnet.gluon.parameter._dict import full_name, load_all, match, read_named
from mxnet.gluon.parameter._parameter import Contexts
from mxnet.gluon.utils import HookHandle, _indent
from mxnet.name import NameManager
from mxnet.util import is_np_array
from relight._engine import FormatError
from relight._engine.formats import Path, reading, replacing


class Block:
    """The base class of layers and networks, like PyTorch's `nn.Module`.

    A subclass calls `super().__init__()`, assigns its layers and parameters to attributes, and defines `forward`. Call
    `initialize` or `load_parameters` once, and then call the block itself on arrays. Blocks in a plain list or dict are
    not found: use `nn.Sequential` or `register_child`.

    `forward` may be any Python code. To compile or export a network, subclass `HybridBlock` instead.

    A block that is made inside `with self.name_scope():` gets this block's prefix before its own.

    Args:
        prefix: The start of the names of the block's parameters. By default one is generated, such as `"dense0_"`.
        params: A `ParameterDict` to share. Where it has a parameter that the block needs, the block uses that one.

    Example:
        >>> from mxnet import gluon, nd
        >>> class Residual(gluon.Block):
        ...     def __init__(self, width):
        ...         super().__init__()
        ...         self.dense = gluon.nn.Dense(width)
        ...
        ...     def forward(self, x):
        ...         return x + nd.relu(self.dense(x))
        >>> net = Residual(4)
        >>> net.initialize()
        >>> net(nd.ones((2, 4))).shape
        (2, 4)
    """

    _is_layer: ClassVar[bool] = True  # A mere container gets no row in a summary.
    _empty_prefix: bool
    _prefix: str
    _params: ParameterDict
    _name: str
    _child_names: NameManager = from_mxnet(lambda self: self._scope._names)
    _children: dict[str, "Block"]
    _reg_params: dict[str, Parameter]
    _forward_hooks: dict[int, Callable[..., Any]]
    _forward_pre_hooks: dict[int, Callable[..., Any]]

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        full_prefix, own_params = _BlockScope.create(prefix, params, self._alias())
        vars(self).update(  # The checks of `__setattr__` would be most of the cost of building a network.
            _empty_prefix=prefix == "",
            _prefix=full_prefix,
            _params=own_params,
            _name=full_prefix.removesuffix("_"),
            _child_names=NameManager(),
            _children=OrderedDict(),
            _reg_params={},
            _forward_hooks=OrderedDict(),
            _forward_pre_hooks=OrderedDict(),
        )

    def __repr__(self) -> str:
        return self._outline((name, value) for name, value in vars(self).items() if isinstance(value, Block))

    def __setattr__(self, name: str, value: Any) -> None:
        old = getattr(self, name, None)
        if old is not None and isinstance(old, _MEMBERS) and not isinstance(value, type(old)):
            raise TypeError(f"{name} is a {type(old).__name__}, and cannot be changed to a {type(value).__name__}.")
        if isinstance(value, _MEMBERS):
            _register(self, name, value)
        super().__setattr__(name, value)

    # Names.

    @property
    def prefix(self) -> str:
        """The start of the names of the block's parameters."""
        return self._prefix

    @property
    def name(self) -> str:
        """The prefix without its final underscore."""
        return self._name

    def name_scope(self) -> _BlockScope:
        """Return a scope in which new blocks and symbols take this block's prefix."""
        return _BlockScope(self)

    def _alias(self) -> str:
        """Return the word from which a prefix is made if none is given."""
        return type(self).__name__.lower()

    # Running.

    def __call__(self, *args: Any) -> Any:
        """Run `forward`, between the hooks."""
        for hook in tuple(self._forward_pre_hooks.values()):  # A hook may detach itself.
            hook(self, args)
        result = self.forward(*args)
        for hook in tuple(self._forward_hooks.values()):
            hook(self, args, result)
        if is_np_array():
            check_one_kind(result, self.name)
        return result

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the outputs from arrays. Subclasses write this."""
        raise NotImplementedError(f"{type(self).__name__} must define forward.")

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        """Have each `HybridBlock` among the descendants compiled, or with `active=False` no longer."""
        for child in self._children.values():
            child.hybridize(active, **kwargs)

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Call `hook(block, inputs)` before each `forward`."""
        handle = HookHandle()
        handle.attach(self._forward_pre_hooks, hook)
        return handle

    def register_forward_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Call a function after each `forward` of this block.

        Inside a hybridized parent, the hook runs only while the parent is traced, and then it gets symbols.

        Args:
            hook: Is called as `hook(block, inputs, outputs)`, where `inputs` is a tuple. Its result is not used.

        Returns:
            A handle whose `detach()` removes the hook.

        Example:
            >>> from mxnet import nd
            >>> from mxnet.gluon import nn
            >>> net = nn.Flatten()
            >>> handle = net.register_forward_hook(lambda block, inputs, outputs: print(outputs.shape))
            >>> y = net(nd.ones((2, 3, 4)))
            (2, 12)
            >>> handle.detach()
        """
        handle = HookHandle()
        handle.attach(self._forward_hooks, hook)
        return handle

    def register_op_hook(self, callback: Callable[..., Any], monitor_all: bool = False) -> None:
        """Watch the operators of each hybridized block among the descendants."""
        for child in self._children.values():
            child.register_op_hook(callback, monitor_all)

    def summary(self, *inputs: Any) -> None:
        """Run the block, which must not be hybridized, and print each layer's output shape and size."""
        print(summarize(self, inputs))

    # Children.

    def register_child(self, block: "Block", name: str | None = None) -> None:
        """Add a child, by default under the next number. Assigning a block to an attribute does this."""
        self._children[str(len(self._children)) if name is None else name] = block

    def apply(self, fn: Callable[["Block"], Any]) -> Self:
        """Call a function on every descendant and then on this block."""
        for child in self._children.values():
            child.apply(fn)
        fn(self)
        return self

    def _walk(self) -> Iterator["Block"]:
        yield self
        for child in self._children.values():
            yield from child._walk()

    def _outline(self, children: Iterable[tuple[str, "Block"]]) -> str:
        lines = "\n".join(f"  ({name}): {_indent(repr(child), 2)}" for name, child in children)
        return f"{type(self).__name__}(\n{lines}\n)"

    def _check_container_with_block(self) -> None:
        children = self._children
        for name, value in vars(self).items():
            if not (isinstance(value, _CONTAINERS) and value) or value is children or name.startswith("__"):
                continue
            if (held := _blocks_in(value)) and not set(map(id, held)) <= set(map(id, children.values())):
                warnings.warn(
                    f'"{type(self).__name__}.{name}" is an unregistered container with Blocks, whose parameters '
                    "will not be found. Call register_child on each, or put them in a Sequential.",
                    stacklevel=3,
                )

    # Parameters.

    @property
    def params(self) -> ParameterDict:
        """The block's own parameters, without its children's."""
        return self._params

    def collect_params(self, select: str | None = None) -> ParameterDict:
        """Return the parameters of this block and of all the blocks inside it.

        Args:
            select: A regular expression. If it is given, only parameters whose names start with a match are returned.

        Returns:
            A new `ParameterDict` that holds the parameters themselves, by their full names.

        Example:
            >>> from mxnet.gluon import nn
            >>> net = nn.Dense(2, prefix="fc_")
            >>> list(net.collect_params())
            ['fc_weight', 'fc_bias']
            >>> list(net.collect_params(".*bias"))
            ['fc_bias']
        """
        self._check_container_with_block()
        found = ParameterDict(self._params.prefix)
        own = self.params
        found.update({name: param for name, param in own.items() if re.match(select, name)} if select else own)
        for child in self._children.values():
            found.update(child.collect_params(select=select))
        return found

    def initialize(
        self, init: Any = None, ctx: Contexts = None, verbose: bool = False, force_reinit: bool = False
    ) -> None:
        """Give first values to the parameters of this block and of all the blocks inside it.

        A parameter whose shape depends on the input is filled later, during the first forward pass.

        Args:
            init: The initializer for parameters that have none of their own: an object from `mx.init`, or its name. The
                default is `Uniform(0.07)`. Most layers give their biases their own initializer, of zeros.
            ctx: The context, or a list of contexts that each get a copy. The default is the current context.
            verbose: Whether to log each array as it is filled.
            force_reinit: Whether to replace existing values. Otherwise they are kept, with a warning.

        Example:
            >>> import mxnet as mx
            >>> from mxnet import nd
            >>> from mxnet.gluon import nn
            >>> net = nn.Dense(2)
            >>> net.initialize(mx.init.Xavier(), ctx=mx.cpu())
            >>> y = net(nd.ones((1, 5)))
            >>> net.weight.data().shape
            (2, 5)
        """
        self.collect_params().initialize(init, ctx, verbose, force_reinit)

    def cast(self, dtype: Any) -> None:
        """Convert the parameters to another dtype, in place. Inputs must then have that dtype too.

        The parameters of batch norms stay float32 when the others become float16.

        Args:
            dtype: A NumPy dtype, or its name.

        Example:
            >>> from mxnet import nd
            >>> from mxnet.gluon import nn
            >>> net = nn.Dense(2, in_units=3, prefix="fc_")
            >>> net.initialize()
            >>> net.cast("float64")
            >>> net(nd.ones((1, 3), dtype="float64")).dtype
            <class 'numpy.float64'>
        """
        for child in self._children.values():
            child.cast(dtype)
        for param in self.params.values():
            param.cast(dtype)

    def _collect_params_with_prefix(self, prefix: str = "") -> dict[str, Parameter]:
        """Return the parameters by their paths of attributes, such as `features.0.weight`."""
        start = f"{prefix}." if prefix else ""
        found = {start + name: param for name, param in self._reg_params.items()}
        for name, child in self._children.items():
            found |= child._collect_params_with_prefix(start + name)
        return found

    # Files.

    def save_parameters(self, filename: Path, deduplicate: bool = False) -> None:
        """Save the values of the parameters, without the network's structure.

        Each is saved under its path of attributes, such as `features.0.weight`, so prefixes need not match when the
        file is loaded. To save the structure too, use `HybridBlock.export`.

        Args:
            filename: The file to write, usually named `*.params`.
            deduplicate: Whether a parameter that several layers share is saved only once.

        Example:
            >>> from mxnet import nd
            >>> from mxnet.gluon import nn
            >>> net = nn.Dense(2, in_units=3, prefix="fc_")
            >>> net.initialize()
            >>> net.save_parameters("net.params")
            >>> list(nd.load("net.params"))
            ['weight', 'bias']
        """
        params = self._collect_params_with_prefix()
        if deduplicate:
            last_paths = {param: path for path, param in params.items()}
            params = {path: param for param, path in last_paths.items()}
        ndarray.save(filename, {path: param._reduce(copy=False) for path, param in params.items()})

    def load_parameters(
        self,
        filename: Path,
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """Load parameters that `save_parameters` or the older `save_params` wrote.

        The block need not be initialised first. If any name, shape or dtype does not fit, nothing is loaded.

        Args:
            filename: The file to read.
            ctx: The context, or a list of them, for parameters that are not initialised yet. The default is the CPU.
            allow_missing: Whether the file may lack some parameters. Those are left as they are.
            ignore_extra: Whether the file may have arrays that the block has no parameter for.
            cast_dtype: Whether a saved array may have another dtype than its parameter.
            dtype_source: With `cast_dtype`, which dtype the parameter ends up with: its `"current"` one or the
                `"saved"` one.

        Example:
            >>> from mxnet.gluon import nn
            >>> net = nn.Dense(2, in_units=3, prefix="fc_")
            >>> net.initialize()
            >>> net.save_parameters("net.params")
            >>> twin = nn.Dense(2)
            >>> twin.load_parameters("net.params")
            >>> twin.weight.shape
            (2, 3)
        """
        saved, by_path = read_named(filename), self._collect_params_with_prefix()
        if not saved and not by_path:
            return
        if self._is_keyed_by_path(saved, by_path):
            matched = match(by_path, saved, filename, allow_missing, None if ignore_extra else ValueError)
            load_all(matched, ctx, cast_dtype, dtype_source, adopt=True)
        else:
            self.collect_params().load_dict(
                saved, ctx, allow_missing, ignore_extra, self.prefix, filename, cast_dtype, dtype_source
            )

    def save_params(self, filename: Path) -> None:
        """Save the parameters by their names, less the block's prefix. `save_parameters` has replaced this."""
        warnings.warn("save_params is deprecated; use save_parameters, or export.", stacklevel=2)
        self.collect_params().save(filename, strip_prefix=self.prefix)

    def load_params(
        self, filename: Path, ctx: Contexts = None, allow_missing: bool = False, ignore_extra: bool = False
    ) -> None:
        """Do what `load_parameters`, which has replaced this, does."""
        warnings.warn("load_params is deprecated; use load_parameters.", stacklevel=2)
        self.load_parameters(filename, ctx, allow_missing, ignore_extra)

    def save(self, prefix: Path) -> None:
        """Save the parameters and any traced graphs, as `PREFIX-model.params` and `PREFIX-model.json`."""
        with replacing(f"{os.fspath(prefix)}-model.json") as file:
            file.write(json.dumps(_structure.describe(self)).encode())
            self.save_parameters(f"{os.fspath(prefix)}-model.params")

    def load(self, prefix: Path) -> None:
        """Load what `save` wrote for a block that was built in the same way."""
        with reading(f"{os.fspath(prefix)}-model.json") as file:
            try:
                tree = json.load(file)
            except (ValueError, RecursionError) as error:
                raise FormatError(f"this is not valid JSON ({error}).") from None
            graphs = _structure.read_graphs(self, tree)
        with _structure.saved_paths(self, tree):
            self.load_parameters(f"{os.fspath(prefix)}-model.params")
        for block, attributes in graphs:
            vars(block).update(attributes)

    def _is_keyed_by_path(self, keys: Iterable[str], by_path: dict[str, Parameter]) -> bool:
        """Tell paths from names: dots mark paths, unless only the other reading accounts for every key."""
        dotted = any("." in key for key in keys)
        all_paths = all(key in by_path for key in keys)
        if dotted and all_paths:
            return True
        by_name = self.collect_params()
        all_names = all(full_name(key, self.prefix) in by_name for key in keys)
        return dotted if all_paths == all_names else all_paths


_MEMBERS = Block, Parameter
_CONTAINERS = list, tuple, dict


def _register(owner: Block, name: str, member: Block | Parameter) -> None:
    """Make what is assigned to an attribute a child or a parameter of the block."""
    if not hasattr(owner, "_reg_params"):
        raise AttributeError(f"{type(owner).__name__} must call super().__init__() before it assigns {name}.")
    if isinstance(member, Block):
        owner.register_child(member, name)
    elif name in owner._reg_params:
        raise AssertionError(
            f"the parameter {name} cannot be replaced. Use set_data to change its value, "
            "or pass params= to the block's constructor to share another."
        )
    else:
        owner._reg_params[name] = member


def _blocks_in(container: Any) -> list[Block]:
    found = []
    for item in container.values() if isinstance(container, dict) else container:
        if isinstance(item, Block):
            found.append(item)
        elif isinstance(item, _CONTAINERS):
            found += _blocks_in(item)
    return found
