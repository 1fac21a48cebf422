"""Python text as a formatter would leave it: plain brackets, series as comprehensions, and lines that fit."""

import ast
import re
import textwrap
from collections.abc import Sequence

WIDTH, INDENT = 88, "    "
_NUMBER = re.compile(r"(?<![\w.-])(\d+)(?![\w.])")


class _Spacing(ast.NodeTransformer):
    """Spaces the colons of a slice whose bounds are not simple."""

    def visit_Slice(self, node: ast.Slice) -> ast.expr:
        parts = [node.lower, node.upper, *filter(None, [node.step])]
        if not any(isinstance(part, ast.Call | ast.BinOp) for part in parts):
            return node
        return ast.Name(" : ".join(ast.unparse(part) if part else "" for part in parts).strip())


def _text(tree: ast.AST) -> str:
    text = ast.unparse(tree).replace("'", '"')  # No string that we write holds a quote.
    text = re.sub(r"(?<=\de)\+(?=\d)", "", text)
    return re.sub(r"(?<![\w.)\]])([\w.]+) \*\* (-?[\w.]+)(?![\w.(\[])", r"\1**\2", text)


def plain(expression: str) -> str:
    """Return an expression without needless brackets."""
    return ast.unparse(ast.parse(expression, mode="eval"))


def statement(start: str, expression: str, depth: int) -> list[str]:
    """Return the lines of `start` and an expression."""
    tree = _Spacing().visit(ast.parse(expression, mode="eval").body)
    if isinstance(tree, ast.Tuple) and len(line := INDENT * depth + start + _text(tree)[1:-1]) <= WIDTH:
        return [line]
    return _lines(start, tree, "", depth, is_bracketed=False)


def _lines(start: str, tree: ast.AST, end: str, depth: int, is_bracketed: bool = True) -> list[str]:
    indent = INDENT * depth
    line = f"{indent}{start}{_text(tree)}{end}"
    is_list_of_layers = isinstance(tree, ast.Call) and _text(tree.func) == "nn.Sequential" and len(tree.args) > 1
    if len(line) <= WIDTH and not is_list_of_layers:
        return [line]
    match tree:
        case ast.Starred(value) | ast.keyword(value=value):
            return _lines(start + ("*" if isinstance(tree, ast.Starred) else f"{tree.arg}="), value, end, depth)
        case ast.Call(ast.Attribute(ast.Call())) if not is_bracketed and len(indent + INDENT + _text(tree)) <= WIDTH:
            return [f"{indent}{start}(", indent + INDENT + _text(tree), f"{indent}){end}"]
        case ast.Call(ast.Attribute(ast.Call() as owner, method), args, named) if (
            len(indent + start + _text(owner)) >= WIDTH
        ):
            rest = ", ".join(map(_text, [*args, *named]))
            return _lines(start, owner, f".{method}({rest}){end}", depth)
        case ast.Call(function, args, named):
            return _bracketed(f"{start}{_text(function)}(", [*args, *named], f"){end}", depth, is_list_of_layers)
        case ast.List(items) | ast.Tuple(items):
            opening, closing = "[]" if isinstance(tree, ast.List) else "()"
            return _bracketed(start + opening, items, closing + end, depth, is_exploded=True)
        case ast.ListComp(item, [loop]):
            clause = f"for {_text(loop.target)} in {_text(loop.iter)}"
            inner = [f"{indent}{INDENT}{_text(item)} {clause}"]
            if len(inner[0]) > WIDTH:
                inner = [*_lines("", item, "", depth + 1), indent + INDENT + clause]
            return [f"{indent}{start}[", *inner, f"{indent}]{end}"]
        case ast.BinOp() | ast.IfExp() if not is_bracketed:
            return [f"{indent}{start}(", *_lines("", tree, "", depth + 1), f"{indent}){end}"]
        case ast.IfExp(test, chosen, other):
            return [
                *_lines(start, chosen, "", depth),
                *_lines("if ", test, "", depth),
                *_lines("else ", other, end, depth),
            ]
        case ast.BinOp(left, ast.Add(), right) if not isinstance(right, ast.BinOp):
            return [*_lines(start, left, "", depth), *_lines("+ ", right, end, depth)]
    return [line]


def _bracketed(start: str, items: Sequence[ast.AST], end: str, depth: int, is_exploded: bool) -> list[str]:
    indent = INDENT * depth
    inner = [indent + INDENT + ", ".join(map(_text, items))]
    if is_exploded or len(inner[0]) > WIDTH:
        comma = "," * (is_exploded or len(items) > 1)
        inner = [line for item in items for line in _lines("", item, comma, depth + 1)]
    return [indent + start, *inner, indent + end]


def definition(name: str, parameters: Sequence[str], result: str, depth: int) -> list[str]:
    """Return the first lines of a function."""
    indent, together = INDENT * depth, ", ".join(parameters)
    if len(line := f"{indent}def {name}({together}) -> {result}:") <= WIDTH:
        return [line]
    inner = [indent + INDENT + together]
    if len(inner[0]) > WIDTH:
        inner = [f"{indent}{INDENT}{each}," for each in parameters]
    return [f"{indent}def {name}(", *inner, f"{indent}) -> {result}:"]


def wrapped(text: str, first: str, others: str) -> list[str]:
    """Return prose as lines with these beginnings."""
    return textwrap.wrap(text, WIDTH, initial_indent=first, subsequent_indent=others, break_on_hyphens=False)


def rolled(items: Sequence[str]) -> list[str]:
    """Return the items of a list, with a starred comprehension for each series of equal or evenly spaced ones."""
    parts, found, at = [_NUMBER.split(item) for item in items], [], 0
    while at < len(items):
        count, steps = _series(parts[at:])
        stride = max(steps, default=0)
        if count < (3 if stride else 2):
            found.append(items[at])
            count = 1
        elif not stride:
            found.append(f"*[{items[at]} for _ in range({count})]")
        else:
            found.append(_comprehension(parts[at], steps, count))
        at += count
    return found


def _series(parts: Sequence[list[str]]) -> tuple[int, list[int]]:
    """Return how many items follow the first two's pattern, and the step of each of their numbers."""
    first = parts[0]
    if len(parts) < 2 or parts[1][::2] != first[::2]:
        return 1, []
    steps = [int(after) - int(before) for before, after in zip(first[1::2], parts[1][1::2], strict=True)]
    if min(steps, default=0) < 0 or len(set(steps) - {0}) > 1:
        return 1, []
    for count, item in enumerate(parts):
        expected = [str(int(number) + count * step) for number, step in zip(first[1::2], steps, strict=True)]
        if item[::2] != first[::2] or item[1::2] != expected:
            return count, steps
    return len(parts), steps


def _comprehension(first: list[str], steps: list[int], count: int) -> str:
    stride, pieces = max(steps), list(first)
    start = min(int(number) for number, step in zip(first[1::2], steps, strict=True) if step)
    for at, step in enumerate(steps):
        if step:
            offset = int(first[2 * at + 1]) - start
            pieces[2 * at + 1] = f"(i + {offset})" if offset else "i"
    bounds = [start, start + count * stride, stride] if stride > 1 else [start, start + count] if start else [count]
    return f"*[{''.join(pieces)} for i in range({', '.join(map(str, bounds))})]"


def as_list(items: Sequence[str]) -> str:
    """Return a list display of rolled items."""
    return items[0][1:] if len(items) == 1 and items[0].startswith("*") else f"[{', '.join(items)}]"
