import numpy as np

from tests.operators.table import FLOATS, Case, Refusal, exactly, uniform

LINE, IMAGE, VOLUME = uniform(2, 2, 7), uniform(2, 2, 5, 6), uniform(1, 2, 3, 4, 5)
TYPES = {"max": {}, "avg": {}, "sum": {}, "lp": {"p_value": 2}}
FULL = {"pooling_convention": "full"}
WINDOWS = {
    "1-D": (LINE, {"kernel": 3, "stride": 2, "pad": 1}),
    "2-D": (IMAGE, {"kernel": (3, 2)}),
    "2-D, padded": (IMAGE, {"kernel": (3, 3), "stride": (2, 1), "pad": (1, 1)}),
    "3-D": (VOLUME, {"kernel": (2, 3, 2), "stride": (1, 2, 2), "pad": (1, 1, 0)}),
    "3-D, a kernel larger than the data": (VOLUME, {"kernel": (4, 2, 2), "pad": (1, 0, 0)}),
    "full": (IMAGE, {"kernel": (2, 3), "stride": (2, 2), "pad": (0, 1), **FULL}),
    "same": (LINE, {"kernel": 4, "stride": 2, "pad": (0, 0, 0), "pooling_convention": "same"}),
    "same, as long as the data": (LINE, {"kernel": 7, "pad": (0, 0, 0), "pooling_convention": "same"}),
    "padding past half the kernel": (IMAGE, {"kernel": (3, 3), "stride": (2, 2), "pad": (2, 1), **FULL}),
    "global": (IMAGE, {"global_pool": True, "kernel": (1, 1)}),
    "global 1-D": (LINE, {"global_pool": True}),
    "a long window": (uniform(1, 2, 21), {"kernel": 18, "stride": 2}),
    "NWC": (uniform(2, 7, 2), {"kernel": 2, "stride": 2, "layout": "NWC", **FULL}),
    "NHWC": (uniform(2, 5, 4, 3), {"kernel": (3, 2), "pad": (1, 0), "layout": "NHWC"}),
    "NDHWC, global": (VOLUME, {"global_pool": True, "kernel": (1, 1, 1), "layout": "NDHWC"}),
    "many channels": (uniform(1, 16, 3, 4), {"kernel": (2, 3), "stride": (2, 2), "pad": (0, 1), **FULL}),
}
EMPTY_WINDOW = {"kernel": (2, 2), "stride": (2, 3), "pad": (1, 1), **FULL}


def pool(label, data, op="Pooling", **attrs):
    return Case(op, label, data, dtypes=FLOATS, **attrs)


CASES = [
    *(
        pool(f"{kind}, {label}", data, pool_type=kind, **extra, **attrs)
        for kind, extra in TYPES.items()
        for label, (data, attrs) in WINDOWS.items()
    ),
    *(
        pool(f"max outside training, {label}", data, training=False, **attrs)
        for label, (data, attrs) in WINDOWS.items()
    ),
    *(
        pool(f"avg without the padding, {label}", data, pool_type="avg", count_include_pad=False, **attrs)
        for label, (data, attrs) in WINDOWS.items()
        if "pad" in attrs
    ),
    *(
        pool(f"{kind}, a window in the padding", IMAGE, pool_type=kind, **TYPES[kind], **EMPTY_WINDOW)
        for kind in ("avg", "sum", "lp")
    ),
    pool("an empty mean", IMAGE, pool_type="avg", count_include_pad=False, **EMPTY_WINDOW),
    *(pool(f"L{p} keeps signs", LINE, pool_type="lp", p_value=p, kernel=2, stride=2) for p in (1, 3)),
    pool("L2 of zeros", exactly([[[0, 0, 3, 4]]]), pool_type="lp", p_value=2, kernel=2, smooth=False),
    pool("the first of ties", exactly([[[3, 3, 1, 3, 3]]]), kernel=2, smooth=False),
    pool("the first of ties, global", exactly([[[[1, 3], [3, 3]]]]), global_pool=True, smooth=False),
    *(pool(f"{kind} of one element", LINE, pool_type=kind, kernel=1, training=False) for kind in ("max", "avg")),
    *(
        pool(
            f"{kind} of no channels",
            exactly(np.zeros((2, 0, 4))),
            pool_type=kind,
            kernel=2,
            np_shape=True,
            reference=lambda data: data[..., 1:],
        )
        for kind in ("max", "avg")
    ),
    *(
        pool(f"{kind}, {label}", IMAGE, "Pooling_v1", pool_type=kind, **attrs)
        for kind in ("max", "avg", "sum")
        for label, attrs in [
            ("padded", {"kernel": (2, 2), "pad": (1, 1)}),
            ("full", {"kernel": (2, 3), "stride": (2, 2), **FULL}),
            ("full and padded", {"kernel": (3, 3), "stride": (2, 2), "pad": (1, 1), **FULL}),
            ("global", {"global_pool": True}),
        ]
    ),
    pool("outside training", IMAGE, "Pooling_v1", kernel=(2, 2), pad=(1, 1), training=False),
]

REFUSED = [
    Refusal("Pooling", "no kernel", IMAGE, says="kernel is .*2 axes"),
    Refusal("Pooling", "a matrix", uniform(2, 3), global_pool=True, says="1 to 3 others"),
    Refusal("Pooling", "too large a kernel", LINE, kernel=10, pad=1, says="size 7 padded to 9"),
    Refusal("Pooling", "a stride of zero", LINE, kernel=2, stride=0, says="stride needs a value of at least 1"),
    Refusal("Pooling", "too few strides", IMAGE, kernel=(2, 2), stride=2, says="each of 2 axes"),
    Refusal("Pooling", "negative padding", LINE, kernel=2, pad=-1, says="pad needs"),
    Refusal("Pooling", "another rank's layout", IMAGE, kernel=(2, 2), layout="NCW", says="layout is NCW"),
    Refusal("Pooling", "same, padded", LINE, kernel=2, pad=1, pooling_convention="same", says="without pad"),
    Refusal("Pooling", "lp without p", LINE, kernel=2, pool_type="lp", says="p_value"),
    Refusal("Pooling", "integers", LINE, kernel=2, dtype_of_inputs="int32", says="floating-point"),
]
