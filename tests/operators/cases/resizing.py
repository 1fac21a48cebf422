from tests.operators.table import FLOATS, Case, Refusal, constant, uniform

RESIZE, ADAPTIVE = "_contrib_BilinearResize2D", "_contrib_AdaptiveAvgPooling2D"
FLOAT = {"dtypes": FLOATS}
NEAREST = {"sample_type": "nearest"}
BILINEAR = {"sample_type": "bilinear"}
IMAGES = uniform(2, 2, 3, 4)
WIDE = uniform(1, 2, 5, 6)

CASES = [
    Case("UpSampling", "nearest", IMAGES, scale=2, **NEAREST, **FLOAT),
    Case("UpSampling", "same size", IMAGES, scale=1, **NEAREST, **FLOAT),
    Case("UpSampling", "a scale with no exact inverse", uniform(1, 1, 1, 2), scale=41, **NEAREST, dtypes=["float32"]),
    Case("UpSampling", "joined", uniform(2, 2, 2, 4), uniform(2, 1, 1, 2), scale=2, **NEAREST, **FLOAT),
    Case("UpSampling", "summed", IMAGES, uniform(2, 2, 9, 12), scale=3, multi_input_mode="sum", **NEAREST, **FLOAT),
    Case("UpSampling", "bilinear", IMAGES, uniform(2, 1, 4, 4), scale=2, num_filter=2, **BILINEAR, **FLOAT),
    Case("UpSampling", "odd bilinear", IMAGES, uniform(2, 1, 5, 5), scale=3, num_filter=2, **BILINEAR, **FLOAT),
    Case(RESIZE, "up and down", IMAGES, height=5, width=3, **FLOAT),
    Case(RESIZE, "pixel centres", IMAGES, height=7, width=3, align_corners=False, **FLOAT),
    Case(RESIZE, "one row is the first", IMAGES, width=6, align_corners=False, **FLOAT),
    Case(RESIZE, "same size", IMAGES, height=3, width=4, **FLOAT),
    Case(RESIZE, "scales", WIDE, scale_height=1.5, scale_width=0.6, align_corners=False, **FLOAT),
    Case(
        RESIZE, "scales round in float32", uniform(1, 1, 1, 100), scale_height=1, scale_width=0.29, dtypes=["float32"]
    ),
    Case(RESIZE, "odd_scale", WIDE, mode="odd_scale", scale_height=2, scale_width=0.5, **FLOAT),
    Case(RESIZE, "like", IMAGES, uniform(2, 1, 4, 2), mode="like", **FLOAT),
    *(Case(RESIZE, mode, WIDE, mode=mode, **FLOAT) for mode in "to_even_down to_even_up to_odd_down to_odd_up".split()),
    Case(RESIZE, "one scale", IMAGES, height=3, scale_width=1, reference=lambda data: data, **FLOAT),
    Case(ADAPTIVE, "global", IMAGES, **FLOAT),
    Case(ADAPTIVE, "square", WIDE, output_size=3, **FLOAT),
    Case(ADAPTIVE, "more windows than pixels", IMAGES, output_size=(2, 7), **FLOAT),
    Case("Crop", "size and offset", WIDE, h_w=(2, 3), offset=(3, 1)),
    Case("Crop", "centre", WIDE, h_w=(2, 3), center_crop=True),
    Case("Crop", "like", WIDE, uniform(1, 1, 3, 6), offset=(1, 0)),
]

REFUSED = [
    Refusal("UpSampling", "no scale", IMAGES, scale=0, says="at least 1", **NEAREST),
    Refusal("UpSampling", "three axes", uniform(2, 3, 4), scale=2, says="needs 4", **NEAREST),
    Refusal("UpSampling", "uneven", IMAGES, uniform(2, 2, 4, 4), scale=2, says="do not divide", **NEAREST),
    Refusal("UpSampling", "integers", IMAGES, scale=2, dtype_of_inputs="int32", says="floating-point", **NEAREST),
    Refusal("UpSampling", "filters", IMAGES, uniform(2, 1, 4, 4), scale=2, num_filter=3, says="channels", **BILINEAR),
    Refusal(RESIZE, "nothing left", IMAGES, scale_height=0.1, scale_width=1, says="must be positive"),
    Refusal(RESIZE, "odd_scale alone", IMAGES, mode="odd_scale", says="needs a positive scale_height"),
    Refusal(ADAPTIVE, "three sizes", IMAGES, output_size=(1, 2, 3), says="one size or two"),
    Refusal("Crop", "past the edge", WIDE, h_w=(2, 3), offset=(4, 0), says="does not lie within"),
    Refusal("Crop", "larger", IMAGES, constant(WIDE), center_crop=True, says="does not lie within"),
    Refusal("Crop", "no size", WIDE, says="must be positive"),
]
