import numpy as np

from tests.operators.table import Case, Refusal, uniform

ANY = uniform(2, 3, 4)
IMAGE = uniform(2, 2, 3, 4)
MODES = "constant", "edge", "reflect"


def spatial(*widths):
    return (0, 0, 0, 0, *widths)


def padded(mode, *margins):
    return lambda data: np.pad(data, [(0, 0), (0, 0), *margins], mode)


CASES = [
    Case("transpose", "reversed", ANY),
    Case("transpose", "a rotation", ANY, axes=(1, 2, 0)),
    Case("transpose", "a vector", uniform(3)),
    Case("transpose", "from the end", ANY, axes=(-1, 0, 1), reference=lambda a: a.transpose(2, 0, 1)),
    Case("SwapAxis", "two axes", ANY, dim1=-1, dim2=1),
    Case("SwapAxis", "an axis with itself", ANY),
    Case("reverse", "one axis", ANY, axis=1),
    Case("reverse", "two axes", ANY, axis=(2, 0)),
    Case("reverse", "no axis", ANY, axis=(), reference=np.copy),
    Case("reverse", "from the end", ANY, axis=-1, reference=lambda a: a[..., ::-1]),
    *(Case("depth_to_space", f"blocks of {size}", uniform(2, 8, 2, 3), block_size=size) for size in (1, 2)),
    *(Case("space_to_depth", f"blocks of {size}", uniform(2, 2, 4, 6), block_size=size) for size in (1, 2)),
    *(Case("tile", str(reps), uniform(2, 3), reps=reps) for reps in [(2,), (3, 2), (2, 1, 2), (1, 1)]),
    Case("tile", "no reps", ANY, reps=(), reference=np.copy),
    Case("tile", "no copies", ANY, reps=(0, 2), np_shape=True, reference=lambda a: np.tile(a, (0, 2))),
    *(Case("repeat", f"axis {axis}", uniform(2, 3, 2), repeats=3, axis=axis) for axis in (None, 0, -2)),
    Case("repeat", "once", ANY, repeats=1, axis=1),
    Case("repeat", "no copies", ANY, repeats=0, axis=1, np_shape=True, reference=lambda a: a.repeat(0, 1)),
    *(
        Case("Pad", f"{mode}, {widths}", IMAGE, mode=mode, pad_width=spatial(*widths))
        for mode in MODES
        for widths in [(2, 1, 0, 3), (0, 0, 0, 0)]
    ),
    *(Case("Pad", f"{mode}, cropping", IMAGE, mode=mode, pad_width=spatial(-1, 2, 3, -2)) for mode in MODES[1:]),
    Case(
        "Pad",
        "constant, cropping",
        IMAGE,
        mode="constant",
        pad_width=spatial(-1, 1, 2, -2),
        reference=lambda a: padded("constant", (0, 1), (2, 0))(a[:, :, 1:, :-2]),
    ),
    *(
        Case("Pad", f"{mode}, volumes", uniform(1, 2, 2, 3, 2), mode=mode, pad_width=spatial(1, 0, 2, 2, 0, 1))
        for mode in MODES
    ),
    Case("Pad", "a value", IMAGE, mode="constant", pad_width=spatial(1, 0, 0, 1), constant_value=3),
    Case("Pad", "wider than the image", uniform(1, 1, 1, 2), mode="edge", pad_width=spatial(2, 3, 3, 0)),
    Case(
        "Pad",
        "no channels",
        uniform(1, 0, 2, 2),
        mode="reflect",
        pad_width=spatial(1, 1, 0, 1),
        np_shape=True,
        reference=padded("reflect", (1, 1), (0, 1)),
    ),
    *(Case("diag", f"onto diagonal {k}", uniform(3), k=k) for k in (0, 2, -1)),
    *(Case("diag", f"from diagonal {k}", uniform(3, 4), k=k) for k in (0, 2, -1)),
    Case("diag", "other axes", ANY, k=-1, axis1=-1, axis2=0),
    Case("diag", "just outside", uniform(2, 3), k=3, np_shape=True, reference=lambda a: a.diagonal(3)),
]

REFUSED = [
    Refusal("transpose", "too few axes", ANY, axes=(1, 0), says="each of the 3 axes"),
    Refusal("transpose", "an axis twice", ANY, axes=(1, 0, 1), says="twice"),
    Refusal("SwapAxis", "no such axis", ANY, dim2=3, says="dim2 3 is out of range"),
    Refusal("reverse", "no such axis", ANY, axis=3, says="axis 3 is out of range"),
    Refusal("depth_to_space", "too few channels", IMAGE, block_size=2, says="2 channels cannot be spread"),
    Refusal("depth_to_space", "no block", IMAGE, block_size=0, says="must be positive"),
    Refusal("space_to_depth", "an odd height", IMAGE, block_size=2, says="3 by 4 pixels cannot be cut"),
    Refusal("space_to_depth", "no channels", uniform(1, 0, 2, 2), block_size=2, np_shape=True, says="one channel"),
    Refusal("depth_to_space", "no rows", uniform(1, 4, 0, 2), block_size=2, np_shape=True, says="one row"),
    Refusal("space_to_depth", "no image", ANY, block_size=1, says="has 3 axes, but needs 4"),
    Refusal("tile", "0 outside NumPy shape mode", ANY, reps=(1, 0), says="must be positive"),
    Refusal("repeat", "a negative count", ANY, repeats=-1, says="must not be negative"),
    Refusal("repeat", "no such axis", ANY, repeats=2, axis=3, says="axis 3 is out of range"),
    Refusal("Pad", "channels", IMAGE, mode="edge", pad_width=(0, 0, 1, 1, 0, 0, 0, 0), says="the first four 0"),
    Refusal("Pad", "a matrix", uniform(2, 2), mode="edge", pad_width=(0, 0, 1, 1), says="4 or 5 axes"),
    Refusal("Pad", "a wide mirror", IMAGE, mode="reflect", pad_width=spatial(3, 0, 0, 0), says="too small"),
    Refusal("Pad", "cropping too much", IMAGE, mode="constant", pad_width=spatial(-4, 2, 0, 0), says="too small"),
    Refusal("diag", "far outside", uniform(2, 3), k=-3, says="no diagonal -3"),
    Refusal("diag", "an axis twice", ANY, axis2=0, says="twice"),
]
