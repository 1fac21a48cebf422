"""Matrix products, linear algebra and attention."""

from typing import Any

from relight._core.types.errors import UnsupportedError
from relight._core.types.shapes import Shape
from relight._export.source.literals import keywords, listing, literal
from relight._export.source.program import Value
from relight._export.source.registry import template
from relight._export.source.templates.common import in_dtype, with_rank
from relight._export.source.translation import Translator


def _turned(matrices: object, transposed: bool) -> str:
    return f"{matrices}.mT" if transposed else f"{matrices}"


def _scaled(text: str, alpha: float) -> str:
    return text if alpha == 1 else f"{literal(alpha)} * ({text})"


@template("batch_dot")
def _(lhs: Value, rhs: Value, transpose_a: bool, transpose_b: bool) -> str:
    return f"{_turned(lhs, transpose_a)} @ {_turned(rhs, transpose_b)}"


@template("dot")
def _(lhs: Value, rhs: Value, transpose_a: bool, transpose_b: bool, out: Value) -> str:
    if rhs.ndim <= 2 and (lhs.ndim <= 2 or not transpose_a):
        text = f"{_turned(lhs, transpose_a and lhs.ndim > 1)} @ {_turned(rhs, transpose_b and rhs.ndim > 1)}"
        return with_rank(text, lhs.ndim + rhs.ndim - 2, out)
    return f"torch.tensordot({lhs}, {rhs}, ([{0 if transpose_a else -1}], [{-1 if transpose_b else 0}]))"


def _contracted(a: Value, b: Value, out: Value, dims: Any) -> str:
    first, second = in_dtype(a, out.dtype), in_dtype(b, out.dtype)
    if not (a.ndim and b.ndim):
        return f"{first} * {second}"
    return f"{first} @ {second}" if dims is None else f"torch.tensordot({first}, {second}, {literal(dims)})"


template("_npi_matmul")(lambda a, b, out: _contracted(a, b, out, None))
template("_np_dot")(lambda a, b, out: _contracted(a, b, out, None if b.ndim <= 2 else ([-1], [-2])))
template("_npi_tensordot_int_axes")(lambda a, b, axes, out: _contracted(a, b, out, axes))


@template("_npi_tensordot")
def _(a: Value, b: Value, a_axes_summed: Shape, b_axes_summed: Shape, out: Value) -> str:
    return _contracted(a, b, out, (list(a_axes_summed), list(b_axes_summed)))


@template("_npi_einsum")
def _(data: list[Value], subscripts: str, out: Value) -> str:
    return f"torch.einsum({literal(subscripts.replace(' ', ''))}, {listing(in_dtype(x, out.dtype) for x in data)})"


# Linear algebra.


@template("_linalg_gemm2")
def _gemm2(A: Value, B: Value, transpose_a: bool, transpose_b: bool, alpha: float, axis: int) -> str:
    there, back = ("", "") if axis % A.ndim == A.ndim - 2 else (f".movedim({axis}, -2)", f".movedim(-2, {axis})")
    return _scaled(f"({_turned(f'{A}{there}', transpose_a)} @ {_turned(f'{B}{there}', transpose_b)}){back}", alpha)


@template("_linalg_gemm")
def _(A: Value, B: Value, C: Value, transpose_a: bool, transpose_b: bool, alpha: float, beta: float, axis: int) -> str:
    return _gemm2(A, B, transpose_a, transpose_b, alpha, axis) + (f" + {_scaled(f'{C}', beta)}" if beta else "")


@template("_linalg_trmm")
def _(A: Value, B: Value, transpose: bool, rightside: bool, lower: bool, alpha: float) -> str:
    factor = _turned(f"{A}.{'tril' if lower else 'triu'}()", transpose)
    return _scaled(f"{B} @ {factor}" if rightside else f"{factor} @ {B}", alpha)


@template("_linalg_trsm")
def _(A: Value, B: Value, transpose: bool, rightside: bool, lower: bool, alpha: float) -> str:
    sides = f"upper={lower == transpose}{keywords(left=(not rightside, True))}"
    return _scaled(f"torch.linalg.solve_triangular({_turned(A, transpose)}, {B}, {sides})", alpha)


template("_linalg_syrk")(lambda A, transpose, alpha: _gemm2(A, A, transpose, not transpose, alpha, -2))
template("_linalg_potrf")(lambda A, lower: f"torch.linalg.cholesky({A}{keywords(upper=(not lower, False))})")
template("_linalg_potri")(lambda A, lower: f"torch.cholesky_inverse({A}{keywords(upper=(not lower, False))})")
template("_linalg_inverse")(lambda A: f"torch.linalg.inv({A})")
template("_linalg_det")(lambda A, out: with_rank(f"torch.linalg.det({A})", A.ndim - 2, out))
template("_linalg_sumlogdiag")(lambda A, out: with_rank(f"{A}.diagonal(0, -2, -1).log().sum(-1)", A.ndim - 2, out))
template("_linalg_extractdiag")(lambda A, offset: f"{A}.diagonal({offset}, -2, -1)")
template("_linalg_makediag")(lambda A, offset: f"torch.diag_embed({A}, {offset})")
template("_linalg_syevd")(lambda A: f"eigen_rows({A})")
template("_linalg_slogdet")(
    lambda A, out: [with_rank(f"torch.linalg.slogdet({A}).{part}", A.ndim - 2, out) for part in ("sign", "logabsdet")]
)


@template("_npi_solve")
def _(A: Value, B: Value, out: Value) -> str:
    if B.ndim not in (A.ndim, A.ndim - 1):
        raise UnsupportedError("its operands broadcast.")
    return f"torch.linalg.solve({in_dtype(A, out.dtype)}, {in_dtype(B, out.dtype)})"


# Attention on projections in which each head has its parts side by side.


def _heads(code: Translator, projection: Value, heads: int, parts: str) -> list[Value]:
    hints = parts.split()
    text = f"split_heads({projection}, {heads})"
    return code.emit_many(f"{text}.chunk({len(hints)}, dim=-1)" if hints[1:] else text, hints)


def _scores(code: Translator, query: Value, key: Value) -> Value:
    return code.emit(f"{query} @ {key}.mT / {query}.size(-1) ** 0.5", "scores")


@template("_contrib_interleaved_matmul_selfatt_qk")
def _(code: Translator, queries_keys_values: Value, heads: int) -> Value:
    return _scores(code, *_heads(code, queries_keys_values, heads, "query key value")[:2])


@template("_contrib_interleaved_matmul_encdec_qk")
def _(code: Translator, queries: Value, keys_values: Value, heads: int) -> Value:
    return _scores(code, _heads(code, queries, heads, "query")[0], _heads(code, keys_values, heads, "key value")[0])


@template("_contrib_interleaved_matmul_selfatt_valatt _contrib_interleaved_matmul_encdec_valatt")
def _(code: Translator, inputs: list[Value], heads: int, call: Any) -> Value:
    value = _heads(code, inputs[0], heads, "query key value" if "selfatt" in call.op.name else "key value")[-1]
    return code.emit(f"merge_heads({inputs[1]} @ {value}, {heads})", "context")
