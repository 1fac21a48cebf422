"""Finding the dotted names that code takes from imported packages.

A name is followed only if every binding in its scope is an import or an alias of one, so that a variable which merely
shares a module's name raises no false alarm.
"""

import ast
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from relight._apps.cli.check import packages

_FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda
_SCOPES = (*_FUNCTIONS, ast.ClassDef, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_EITHER_API = "mxnet.ndarray", "mxnet.symbol"
_BRANCHES = ast.If, ast.IfExp, ast.BoolOp, ast.Try, ast.Match, ast.For, ast.ListComp, ast.GeneratorExp, ast.arguments
#: The built-in names that are followed: those that only Python 2 had, and two that NumPy's arrays are given to.
_BUILTINS = frozenset("basestring execfile long raw_input reduce unichr unicode xrange float int".split())
_MOST_ALIASES = 8  # In a chain, or for one name.

#: What a name was bound to: a dotted name that was imported, an expression, or something unknown.
_Binding = str | ast.expr | None


class Use(NamedTuple):
    """A mention of something that was imported or is built in, or a call of a method."""

    line: int
    #: What it stands for in full, or each thing that it may. A method of some object is a dot and its name.
    names: tuple[str, ...]
    #: The call, if it is called.
    call: ast.Call | None = None
    is_import: bool = False
    #: Whether the code is ready for it to be absent.
    is_guarded: bool = False
    #: Whether a branch, a loop, a `try` or a default value may keep it from being used.
    is_conditional: bool = False

    @property
    def keywords(self) -> list[str | None]:
        """The keywords of the call."""
        return [each.arg for each in self.call.keywords] if self.call else []


class _Scope:
    def __init__(self, outer: "_Scope | None", is_class: bool = False) -> None:
        self.outer: _Scope | None = outer.outer if outer and outer.is_class else outer  # A class's names stay in it.
        self.is_class: bool = is_class
        self.bindings: dict[str, list[_Binding]] = defaultdict(list)
        self.starred: list[str] = []
        self._known: dict[str, tuple[str, ...]] = {}

    def meanings(self, node: ast.AST, depth: int = 0) -> tuple[str, ...]:
        """Return the dotted names that an expression may stand for, or none if it may be anything else."""
        attributes = ""
        while isinstance(node, ast.Attribute):
            attributes = f".{node.attr}{attributes}"
            node = node.value
        names: tuple[str, ...] = ()
        if isinstance(node, ast.IfExp):
            names = self._any_of([node.body, node.orelse], depth)
        elif isinstance(node, ast.Name):
            scope = self
            while node.id not in scope.bindings and scope.outer:
                scope = scope.outer
            names = scope._look_up(node.id, depth)
        return tuple(name + attributes for name in names)

    def _look_up(self, name: str, depth: int) -> tuple[str, ...]:
        if name not in self._known:
            self._known[name] = ()  # For a name that is defined by itself.
            starred: list[_Binding] = [f"{module}.{name}" for module in self.starred if packages.exports(module, name)]
            self._known[name] = self._any_of(self.bindings.get(name) or starred[-1:], depth)
        return self._known[name]

    def _any_of(self, bindings: list[_Binding], depth: int) -> tuple[str, ...]:
        if None in bindings or depth > _MOST_ALIASES:
            return ()
        found = [(each,) if isinstance(each, str) else self.meanings(each, depth + 1) for each in bindings if each]
        return tuple(dict.fromkeys(name for names in found for name in names))[:_MOST_ALIASES] if all(found) else ()


def find(tree: ast.Module) -> Iterator[Use]:
    """Yield each import, and each longest chain of attributes that starts at an imported name."""
    visits = list(_walk(tree))
    imports = [(node, guarded) for node, _, guarded in visits if isinstance(node, ast.Import | ast.ImportFrom)]
    uses_mxnet = any(name.startswith("mxnet") for node, _ in imports for name in _imported(node))
    inner, called, provided = set[ast.AST](), dict[ast.AST, ast.Call](), set[str]()
    for node, scope, _ in visits:
        _bind(node, scope, uses_mxnet)
        if isinstance(node, ast.Attribute):
            inner.add(node.value)
        elif isinstance(node, ast.Call):
            called[node.func] = node
    for node, scope, _ in visits:  # The code may add a name to a module, or ask whether it is there.
        match node:
            case ast.Attribute(ctx=ast.Store()):
                provided.update(scope.meanings(node))
            case ast.Call(func=ast.Name("hasattr" | "getattr" | "setattr"), args=[holder, ast.Constant(str(name)), *_]):
                provided.update(f"{each}.{name}" for each in scope.meanings(holder))

    for node, is_guarded in imports:
        yield from (Use(node.lineno, (name,), is_import=True, is_guarded=is_guarded) for name in _imported(node))
    optional = {name for node, is_guarded in imports if is_guarded for name in _imported(node)}
    provided.update(name for name in optional if packages.absence(name))
    conditional = _conditional([node for node, _, _ in visits])
    scopes = {scope for _, scope, _ in visits}
    bound = {name for scope in scopes for name in scope.bindings}
    builtins = {"float", "int"} - bound if any(scope.starred for scope in scopes) else _BUILTINS - bound
    defined = {node.name for node, _, _ in visits if isinstance(node, ast.FunctionDef)}
    for node, scope, is_guarded in visits:
        if not (isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load)) or node in inner:
            continue
        names = scope.meanings(node)
        if isinstance(node, ast.Name) and node.id in builtins:
            names = (f"builtins.{node.id}",)
        elif isinstance(node, ast.Attribute) and node in called and not names and node.attr not in defined:
            names = (f".{node.attr}",)
        if names:
            is_provided = any(f"{name}.".startswith(f"{each}.") for name in names for each in provided)
            is_guarded |= is_provided
            yield Use(node.lineno, names, called.get(node), is_guarded=is_guarded, is_conditional=node in conditional)


def _conditional(nodes: list[ast.AST]) -> set[ast.AST]:
    """Return those that may not be reached. A node must come before its children."""
    found = set[ast.AST]()
    for node in nodes:
        is_main = isinstance(node, ast.If) and getattr(getattr(node.test, "left", None), "id", "") == "__name__"
        if node in found or (isinstance(node, _BRANCHES) and not is_main):
            found.update(ast.iter_child_nodes(node))
        elif isinstance(node, ast.FunctionDef):  # What follows an early return.
            leaves = (any(isinstance(each, ast.Return) for each in ast.walk(statement)) for statement in node.body)
            found.update(node.body[next((at + 1 for at, does in enumerate(leaves) if does), len(node.body)) :])
    return found


def _walk(tree: ast.Module) -> Iterator[tuple[ast.AST, _Scope, bool]]:
    """Yield each node, with its scope, and whether a `try` or a test of Python's version guards it."""
    waiting: list[tuple[ast.AST, _Scope, bool]] = [(tree, _Scope(None), False)]
    while waiting:
        node, scope, is_guarded = waiting.pop()
        if isinstance(node, _SCOPES):
            if name := getattr(node, "name", None):
                scope.bindings[name].append(None)
            scope = _Scope(scope, isinstance(node, ast.ClassDef))
        yield node, scope, is_guarded
        tried = _guarded_parts(node) if isinstance(node, ast.Try) else []
        if isinstance(node, ast.If | ast.IfExp) and _is_about_pythons_version(node.test):
            tried = list(ast.iter_child_nodes(node))
        waiting += [(child, scope, is_guarded or child in tried) for child in ast.iter_child_nodes(node)][::-1]


def _is_about_pythons_version(test: ast.expr) -> bool:
    words = {getattr(each, "attr", None) or getattr(each, "id", "") for each in ast.walk(test)}
    return any(word.strip("_").lower() in ("version_info", "py2", "py3", "is_py2", "is_py3") for word in words)


def _guarded_parts(node: ast.Try) -> list[ast.AST]:
    """Return the body if its failure is expected, and also the fallbacks if all that the body imports is there."""
    only_imports = all(isinstance(each, ast.Import | ast.ImportFrom) for each in node.body)
    if not any(_expects_absence(handler, only_imports) for handler in node.handlers):
        return []
    imports = [name for each in node.body if isinstance(each, ast.Import | ast.ImportFrom) for name in _imported(each)]
    succeeds = imports and all(map(packages.has, imports))
    return [*node.body, *node.handlers] if succeeds else [*node.body]


def _expects_absence(handler: ast.ExceptHandler, only_imports: bool) -> bool:
    caught = {each.id for each in ast.walk(handler.type) if isinstance(each, ast.Name)} if handler.type else set()
    is_handled = not any(isinstance(each, ast.Raise) for each in handler.body)
    is_expected = not caught.isdisjoint(["ImportError", "ModuleNotFoundError", "AttributeError", "NameError"])
    return is_handled and (is_expected or (only_imports and (handler.type is None or "Exception" in caught)))


def _imported(node: ast.Import | ast.ImportFrom) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    return [] if node.level else [f"{node.module}.{alias.name}".removesuffix(".*") for alias in node.names]


def _bind(node: ast.AST, scope: _Scope, uses_mxnet: bool) -> None:
    """Note the names that a node binds."""
    bindings = scope.bindings
    match node:
        case ast.Import():
            for alias in node.names:
                package = alias.name.partition(".")[0]
                bindings[alias.asname or package].append(alias.name if alias.asname else package)
        case ast.ImportFrom():
            for alias in node.names:
                if alias.name != "*":
                    bindings[alias.asname or alias.name].append(None if node.level else f"{node.module}.{alias.name}")
                elif node.module and not node.level:
                    scope.starred.append(node.module)
        case ast.Assign(targets=[ast.Name(name) as target]):
            target.ctx = ast.Del()  # It is dealt with here, and not below.
            if not (isinstance(node.value, ast.Constant) and node.value.value is None):  # As after a failed import.
                bindings[name].append(node.value)
        case ast.Name(name, ast.Store()) | ast.ExceptHandler(name=str(name)) | ast.MatchAs(name=str(name)):
            bindings[name].append(None)
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
            parameters = [each.arg for each in ast.iter_child_nodes(node.args) if isinstance(each, ast.arg)]
            api = parameters[1:2] if getattr(node, "name", "") == "hybrid_forward" else []
            api = api or (["F"] if uses_mxnet and "F" in parameters and not _is_f_an_array(node) else [])
            for name in parameters:
                bindings[name] += _EITHER_API if name in api else [None]


def _is_f_an_array(function: ast.AST) -> bool:
    """Whether a parameter named `F` is used as `mx.nd` and `mx.sym` could not be."""
    for node in ast.walk(function):
        match node:
            case ast.Attribute(ast.Name("F"), name) if hasattr(np.ndarray, name):
                if packages.absence(f"mxnet.ndarray.{name}"):
                    return True
    return False
