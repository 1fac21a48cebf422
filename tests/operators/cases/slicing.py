import numpy as np

from tests.operators.table import NUMBERS, Case, Refusal, index, uniform

ANY = uniform(3, 4, 5)
WINDOWS = {
    "leading axes": ({"begin": (1, 0), "end": (3, 2)}, (2, 2, 5)),
    "open and negative bounds": ({"begin": (None, -3, 2), "end": (-1, None, None)}, (2, 3, 3)),
    "steps": ({"begin": (0, 1, None), "end": (3, 4, None), "step": (2, None, 3)}, (2, 3, 2)),
    "negative steps": ({"begin": (None, 3, -1), "end": (None, 0, 1), "step": (-1, -2, -2)}, (3, 2, 2)),
}

CASES = [
    *(Case("slice", label, ANY, **bounds) for label, (bounds, _) in WINDOWS.items()),
    Case("slice", "everything", ANY, begin=(None,), end=(None,), dtypes=(*NUMBERS, "bool")),
    Case("slice", "bounds out of range", ANY, begin=(-9, 2), end=(2, 9), reference=lambda a: a[:2, 2:]),
    Case("slice", "nothing", ANY, begin=(0, 2), end=(3, 2), np_shape=True, reference=lambda a: a[:, 2:2]),
    Case("slice_axis", "the middle", ANY, axis=1, begin=1, end=3),
    Case("slice_axis", "to the end", ANY, axis=-1, begin=-2, end=None),
    Case("slice_axis", "a negative end", ANY, axis=0, begin=0, end=-1),
    Case("slice_like", "all axes", ANY, uniform(2, 4, 3)),
    Case("slice_like", "axes count from the end of data", ANY, index(np.zeros((2, 1)), "int32"), axes=(0, -2)),
    *(
        Case("_slice_assign", label, ANY, uniform(*shape), mxnet_gradient=False, **bounds)
        for label, (bounds, shape) in WINDOWS.items()
    ),
    *(
        Case("_slice_assign_scalar", label, ANY, scalar=3, mxnet_gradient=False, **bounds)
        for label, (bounds, _) in WINDOWS.items()
    ),
]

REFUSED = [
    Refusal("slice", "a step of zero", ANY, begin=(0,), end=(2,), step=(0,), says="cannot be 0"),
    Refusal("slice", "lengths differ", ANY, begin=(0,), end=(2, 2), says="same length"),
    Refusal("slice", "too many axes", uniform(3), begin=(0, 0), end=(1, 1), says="address 2 axes"),
    Refusal("slice_axis", "beyond the end", ANY, axis=0, begin=1, end=4, says="axis of size 3"),
    Refusal("slice_axis", "nothing", ANY, axis=0, begin=1, end=1, says="do not enclose"),
    Refusal("slice_like", "larger", ANY, uniform(3, 5, 5), says="larger than data on axis 1"),
    Refusal("_slice_assign", "another shape", ANY, ANY, begin=(0,), end=(1,), says="rhs has shape"),
]
