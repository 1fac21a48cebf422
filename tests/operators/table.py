"""The vocabulary of the operator table. `record.py` imports it under real MXNet, so it knows nothing of Relight.

Each module in `cases/` lists CASES, which must work, and may list REFUSED, which must not.
"""

import importlib
import pkgutil
import zlib
from dataclasses import dataclass, replace

import numpy as np

FLOATS = ("float32", "float64", "float16", "bfloat16")
INTEGERS = ("int32", "int64", "int8", "uint8")
NUMBERS = FLOATS + INTEGERS


def kind_of(dtype):
    """Dtypes of one kind get the same input values, so one recording serves them all."""
    return "float" if dtype in FLOATS else {"uint8": "unsigned", "bool": "bool"}.get(dtype, "signed")


@dataclass(frozen=True)
class Input:
    draw: object  # A function of a random generator and a kind.
    differentiable: bool = True
    fixed_dtype: str | None = None
    at_least_float32: bool = False

    def dtype(self, case_dtype):
        half = case_dtype in ("float16", "bfloat16")
        return self.fixed_dtype or ("float32" if half and self.at_least_float32 else case_dtype)


def uniform(*shape, low=-2.0, high=2.0):
    """Uneven values that every float type holds exactly, away from ties and from multiples of a quarter."""

    def draw(rng, kind):
        if kind != "float":
            pool = np.arange(1 if low >= 0 or kind != "signed" else -5, 6)
            return rng.choice(pool[pool != 0], shape).astype(np.float64)
        bits = np.linspace(low, high, 2048, dtype=np.float32).view(np.uint32) & 0xFFFF0000
        pool = np.unique(bits.view(np.float32)).astype(np.float64)
        pool = pool[(pool * 256 % 1 == 0) & (pool * 4 % 1 != 0) & (np.abs(pool) > 1 / 32)]
        return rng.choice(pool, shape, replace=np.prod(shape) > len(pool))

    return Input(draw)


def positive(*shape):
    return uniform(*shape, low=0.25, high=3)


def exactly(values):
    """These values, in the case's dtype."""
    return Input(lambda rng, kind: np.array(values, np.float64))


def constant(given):
    """An input in the case's dtype that gets no gradient, such as a label."""
    return replace(given if isinstance(given, Input) else exactly(given), differentiable=False)


def index(values, dtype="float32"):
    """An input that has its own dtype and gets no gradient."""
    return replace(constant(values), fixed_dtype=dtype)


def wide(given):
    """An input that stays float32 beside half-precision data, as batch norm's parameters do."""
    return replace(given, at_least_float32=True)


class Case:
    """One call of an operator.

    dtypes: those in which it is run.
    smooth: whether its gradient is the true derivative at these inputs, so that finite differences apply.
    reference: a NumPy function of the inputs that gives the outputs, for where MXNet is wrong or refuses.
    mxnet_gradient: whether MXNet's gradient is right, and so is recorded.
    random: it has no expected values, but every way of running it must agree under one seed.
    """

    def __init__(
        self,
        op,
        label,
        *inputs,
        dtypes=NUMBERS,
        smooth=True,
        reference=None,
        mxnet_gradient=True,
        training=True,
        random=False,
        np_shape=False,
        **attrs,
    ):
        self.op, self.label, self.inputs, self.attrs = op, label, inputs, attrs
        self.dtypes, self.smooth, self.training, self.random, self.np_shape = dtypes, smooth, training, random, np_shape
        self.reference, self.mxnet_gradient = reference, mxnet_gradient and not reference

    def __str__(self):
        return f"{self.op}: {self.label}"

    def rng(self, purpose):
        return np.random.RandomState(zlib.crc32(f"{self} {purpose}".encode()))

    def values(self, dtype):
        rng, kind = self.rng("inputs"), kind_of(dtype)
        drawn = [each.draw(rng, kind) for each in self.inputs]
        return [v % 2 if each.dtype(dtype) == "bool" else v for each, v in zip(self.inputs, drawn, strict=True)]

    def head(self, position, shape, dtype):
        """A head gradient. It is uneven, because ones would hide misplaced elements."""
        return uniform(*shape).draw(self.rng(f"head {position}"), kind_of(dtype))

    def attributes(self, dtype):
        """The attributes. A function among them is given the case's dtype."""
        return {name: value(dtype) if callable(value) else value for name, value in self.attrs.items()}


def case_dtype(dtype):
    """As the value of an attribute, this stands for the dtype in which the case is being run."""
    return dtype


class Refusal(Case):
    """A call that must raise an MXNetError whose message matches `says`."""

    def __init__(self, op, label, *inputs, says, dtype_of_inputs="float32", **attrs):
        super().__init__(op, label, *inputs, dtypes=(dtype_of_inputs,), **attrs)
        self.says = says


def families():
    """Return each module of `cases/` by name."""
    package = importlib.import_module(f"{__package__}.cases")
    names = [module.name for module in pkgutil.iter_modules(package.__path__)]
    return {name: importlib.import_module(f"{package.__name__}.{name}") for name in names}
