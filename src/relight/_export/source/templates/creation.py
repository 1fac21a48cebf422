"""Constants, ranges and random draws."""

import math
from typing import Any

from relight._core.ops.call import Call
from relight._core.types import dtypes
from relight._core.types.errors import UnsupportedError
from relight._core.types.shapes import UNKNOWN, Shape
from relight._export.source.literals import cast, keywords, listing, literal, number
from relight._export.source.program import Value
from relight._export.source.registry import template
from relight._export.source.templates.common import converted, shape_of
from relight._export.source.translation import Translator


def _size(code: Translator, out: Value, axis: int) -> str:
    """Return a size that MXNet inferred from the array's readers, as that of a value which always has it too."""
    sizes = out.sizes(axis)
    if len(set(sizes)) == 1 and sizes[0] is not UNKNOWN:
        return str(sizes[0])
    for value in code.values:
        for other in range(value.ndim):
            theirs = value.sizes(other)
            if UNKNOWN not in (*sizes, *theirs) and theirs[0] and not sizes[0] % theirs[0]:
                factor = sizes[0] // theirs[0]
                if sizes == tuple(factor * size for size in theirs):
                    return f"{factor} * " * (factor != 1) + f"{value}.size({other})"
    raise UnsupportedError(f"the size of its axis {axis} follows from nothing that is computed before it.")


def _sizes(code: Translator, out: Value) -> str:
    return f"({''.join(f'{_size(code, out, axis)}, ' for axis in range(out.ndim))})"


def _made(code: Translator, call: str, out: Value, then: str = "") -> Value:
    """Finish the call of a function that makes a tensor. One whose size is fixed is made only once."""
    call += keywords(dtype=(out.dtype, dtypes.float32))
    if ".size(" in call:
        return code.emit(f"{call}, device={code.values[0]}.device){then}")
    return code.constant(f"{call}){then}")


@template("_zeros _ones _full _zeros_without_dtype _npi_zeros _npi_ones")
def _(code: Translator, call: Call, out: Value) -> Value:
    fill = call.attrs.get("value", int("ones" in call.op.name))
    start = f"torch.{('zeros', 'ones')[int(fill)]}({_sizes(code, out)}" if fill in (0, 1) else None
    value = _made(
        code,
        start or f"torch.full({_sizes(code, out)}, {literal(float(fill) if out.dtype.is_float else int(fill))}",
        out,
    )
    value.fill = fill
    return value


@template("zeros_like ones_like")
def _(code: Translator, data: Value, call: Call) -> Value:
    return code.emit(
        f"torch.{call.op.name}({shape_of(data)})", fill=int(call.op.name == "ones_like"), twin=shape_of(data)
    )


@template("_npi_full_like")
def _(a: Value, fill_value: float, out: Value) -> str:
    return f"torch.full_like({shape_of(a)}, {number(fill_value, out.dtype)}{keywords(dtype=(out.dtype, a.dtype))})"


def _counted(start: float, step: float, repeat: int, out: Value, count: str, device: object) -> str:
    text = f"torch.arange({count}, device={device}.device)" + f" // {repeat}" * (repeat != 1)
    text = cast(text, out.dtype) + f" * {number(step, out.dtype)}" * (step != 1)
    return text + f" + {number(start, out.dtype)}" * (start != 0)


@template("_arange _npi_arange")
def _(
    code: Translator, start: float, stop: Any, step: float, repeat: int, infer_range: bool, out: Value
) -> Value | str:
    if infer_range and stop is None:
        return _counted(start, step, repeat, out, _size(code, out, 0), code.values[0])
    start = 0 if stop is None else start
    start, step = (start, step) if out.dtype.is_float else (int(start), int(step))
    # Half a step short of the next number, the count does not depend on how PyTorch rounds.
    count = out.shape[0] // repeat
    stop = start + step * (count if float(start).is_integer() and float(step).is_integer() else count - 0.5)
    bounds = [stop] if (start, step) == (0, 1) else [start, stop] if step == 1 else [start, stop, step]
    given = listing(literal(float(each) if out.dtype.is_float else int(each)) for each in bounds)
    text = f"torch.arange({given}{keywords(dtype=(out.dtype, dtypes.float32))})"
    return code.constant(text + f".repeat_interleave({repeat})" * (repeat != 1))


@template("_contrib_arange_like")
def _(
    code: Translator, data: Value, start: float, step: float, repeat: int, axis: int | None, out: Value
) -> Value | str:
    data = shape_of(data)
    if axis is None:
        return f"({_counted(start, step, repeat, out, f'{data}.numel()', data)}).reshape_as({data})"
    if (start, step, repeat) == (0, 1, 1):
        return converted(
            code, f"torch.arange({data}.size({axis}), device={data}.device)", dtypes.int64, out, "positions"
        )
    return _counted(start, step, repeat, out, f"{data}.size({axis})", data)


@template("_linspace")
def _(code: Translator, start: float, stop: float, num: int, endpoint: bool, out: Value) -> Value:
    call = f"torch.linspace({literal(start)}, {literal(stop)}, {num + (not endpoint)}"
    return _made(code, call, out, "" if endpoint else "[:-1]")


@template("_eye _npi_eye _npi_identity")
def _(code: Translator, call: Call, out: Value) -> Value:
    if k := call.attrs.get("k"):
        return _made(code, f"torch.ones({listing(out.shape)}", out, f".triu({k}).tril({k})")
    return _made(code, f"torch.eye({listing(out.shape)}", out)


@template("_npi_hanning _npi_hamming _npi_blackman")
def _(code: Translator, call: Call, out: Value) -> Value:
    name = call.op.name.removeprefix("_npi_").replace("hanning", "hann")
    return _made(code, f"torch.{name}_window({out.shape[0]}, periodic=False", out)


template("shape_array")(lambda data: f"torch.tensor({shape_of(data)}.shape, device={shape_of(data)}.device)")
template("size_array")(lambda data: f"torch.tensor([{shape_of(data)}.numel()], device={shape_of(data)}.device)")

# Random draws. Each distribution has the names of its parameters, and a formula of tensors of the result's shape.

_DISTRIBUTIONS = {
    "uniform": ("low high", "{0} + ({1} - {0}) * torch.rand_like({0})"),
    "normal": ("loc scale", "{0} + {1} * torch.randn_like({0})"),
    "gamma": ("alpha beta", "{1} * torch.distributions.Gamma({0}, 1.0, validate_args=False).sample()"),
    "exponential": ("lam", "torch.empty_like({0}).exponential_() / {0}"),
    "poisson": ("lam", "torch.poisson({0})"),
    "negative_binomial": ("k p", "torch.poisson(torch.distributions.Gamma({0}, {1} / (1 - {1})).sample())"),
    "generalized_negative_binomial": (
        "mu alpha",
        "torch.poisson(torch.distributions.Gamma(1 / {1}, 1 / ({0} * {1})).sample())",
    ),
}


def _blank(code: Translator, out: Value, sizes: str = "") -> str:
    settings = keywords(dtype=(out.dtype, dtypes.float32)) + (
        f", device={code.values[0]}.device" if code.values else ""
    )
    return f"torch.empty({sizes or _sizes(code, out)}{settings})"


def _distribution(name: str, parameters: list[str], formula: str) -> None:
    @template(f"_random_{name} _random_{name}_like")
    def _(code: Translator, inputs: list[Value], call: Call, out: Value) -> str:
        blank = f"torch.empty_like({shape_of(inputs[0])})" if inputs else _blank(code, out)
        first, *others = (literal(float(call.attrs[each])) for each in parameters)
        if name in ("uniform", "normal", "exponential"):
            return f"{blank}.{name}_({listing([first, *others])})"
        operands = zip([first, *others], parameters, strict=True)
        return formula.format(*(code.emit(f"{blank}.fill_({each})", hint) for each, hint in operands))

    @template(f"_sample_{name}")
    def _(code: Translator, inputs: list[Value], shape: Shape, out: Value) -> str:
        spread = f"[...{', None' * len(shape)}].expand({'-1, ' * inputs[0].ndim}{listing(shape)})" if shape else ""
        texts = [f"{each if each.dtype is out.dtype else cast(each, out.dtype)}{spread}" for each in inputs]
        operands = [
            each if text == f"{each}" else code.emit(text, hint)
            for each, text, hint in zip(inputs, texts, parameters, strict=True)
        ]
        return f"({formula.format(*operands)}).detach()"


for _name, (_parameters, _formula) in _DISTRIBUTIONS.items():
    _distribution(_name, _parameters.split(), _formula)
template("_random_randint")(lambda code, low, high, out: f"{_blank(code, out)}.random_({low}, {high})")
template("_shuffle")(lambda data: f"{data}[torch.randperm({data}.size(0), device={data}.device)]")


@template("_npi_uniform _npi_normal")
def _(code: Translator, inputs: list[Value], size: Shape | None, call: Call, out: Value) -> str:
    name, given = call.op.name.removeprefix("_npi_"), iter(inputs)
    numbers = [call.attrs[each] for each in _DISTRIBUTIONS[name][0].split()]
    first, second = (next(given) if each is None else f"({literal(each)})" for each in numbers)
    sizes = f"torch.broadcast_shapes({listing(f'{each}.shape' for each in inputs)})" if inputs and size is None else ""
    draws = f"{_blank(code, out, sizes)}.{name}_()"
    return f"{first} + {f'({second} - {first})' if name == 'uniform' else second} * {draws}"


@template("_sample_multinomial")
def _(code: Translator, data: Value, shape: Shape, get_prob: bool, out: Value) -> list[str]:
    rows = code.emit(f"{data}.reshape(-1, {data}.size(-1))", "rows")
    drawn = code.emit(f"torch.multinomial({rows}, {math.prod(shape)}, replacement=True)", "drawn")
    sizes = listing([f"*{data}.shape[:-1]"] * (data.ndim > 1) + list(shape)) or "1"
    logs = [f"{rows}.gather(1, {drawn}).log().reshape({sizes})"] * get_prob
    return [cast(f"{drawn}.reshape({sizes})", out.dtype), *logs]
