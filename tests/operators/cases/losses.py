from tests.operators.table import FLOATS, NUMBERS, Case, Refusal, constant, exactly, uniform

ROWS, CLASSES = uniform(3, 4), constant([2, 0, 3])
CUBE = uniform(2, 3, 4)
BY_PLACE, BY_ROW = constant([[0, 2, 1, 1], [2, 0, 0, 1]]), constant([[3, 0, 1], [0, 0, 2]])
NORMALIZATIONS = "null", "batch", "valid"
REGRESSIONS = "LinearRegressionOutput", "MAERegressionOutput", "LogisticRegressionOutput"


def loss(op, label, *inputs, dtypes=FLOATS, **attrs):
    """A loss layer's gradient is not the derivative of its output."""
    return Case(op, label, *inputs, dtypes=dtypes, smooth=False, **attrs)


CASES = [
    *(
        loss(
            "SoftmaxOutput",
            f"{label}, {normalization}, use_ignore={use_ignore}",
            *inputs,
            normalization=normalization,
            use_ignore=use_ignore,
            ignore_label=0,
            grad_scale=1.5,
            **attrs,
        )
        for label, inputs, attrs in [
            ("rows", (ROWS, CLASSES), {}),
            ("axis 1", (CUBE, BY_PLACE), {"multi_output": True}),
            ("the last axis", (CUBE, BY_ROW), {"preserve_shape": True}),
        ]
        for normalization in NORMALIZATIONS
        for use_ignore in (False, True)
    ),
    loss("Softmax", "the old name", ROWS, CLASSES),
    loss("SoftmaxOutput", "whole samples", uniform(2, 1, 4), constant([[3], [1]])),
    loss("SoftmaxOutput", "an image of labels", uniform(1, 3, 2, 2), constant([[[0, 2], [1, 1]]]), multi_output=True),
    loss("SoftmaxOutput", "labels that mark no class", ROWS, constant([-1, 4, 1.75])),
    loss("SoftmaxOutput", "all ignored", ROWS, constant([-1, -1, -1]), use_ignore=True, normalization="valid"),
    loss("SoftmaxOutput", "smoothing", ROWS, CLASSES, smooth_alpha=0.25, use_ignore=True, ignore_label=0),
    loss("SoftmaxOutput", "no smoothing on axis 1", CUBE, BY_PLACE, smooth_alpha=0.25, multi_output=True),
    loss("SoftmaxOutput", "probabilities", CUBE, constant(CUBE), grad_scale=2, normalization="batch"),
    loss("SoftmaxOutput", "probabilities on axis 1", CUBE, constant(CUBE), multi_output=True),
    loss("SoftmaxOutput", "out_grad", ROWS, CLASSES, out_grad=True, mxnet_gradient=False),
    Case("softmax_cross_entropy", "rows", ROWS, CLASSES, dtypes=FLOATS),
    *(loss(op, "a vector", uniform(3), constant(uniform(3))) for op in REGRESSIONS),
    *(loss(op, "a column", uniform(3, 1), constant(uniform(3))) for op in REGRESSIONS),
    *(loss(op, "flat labels", CUBE, constant(uniform(2, 12)), grad_scale=3) for op in REGRESSIONS),
    loss("MAERegressionOutput", "a tie", exactly([1, 2]), constant([1, 0])),
    *(
        loss("SVMOutput", f"linear={linear}", CUBE, BY_ROW, use_linear=linear, margin=0.5, regularization_coefficient=3)
        for linear in (False, True)
    ),
    loss("SVMOutput", "on the margin", exactly([[1, -1, 0]]), constant([0]), use_linear=True),
    *(loss("MakeLoss", name, CUBE, normalization=name, grad_scale=3, valid_thresh=0.5) for name in NORMALIZATIONS),
    loss("MakeLoss", "a vector is one row", uniform(3), normalization="batch"),
    loss("MakeLoss", "nothing is valid", exactly([0, -1]), normalization="valid"),
    loss("make_loss", "ones", ROWS, dtypes=NUMBERS),
]

REFUSED = [
    Refusal("SoftmaxOutput", "too few labels", ROWS, constant([0, 1]), says=r"needs \(3,\) or \(3, 4\)"),
    Refusal("SoftmaxOutput", "labels by row", CUBE, BY_ROW, multi_output=True, says=r"needs \(2, 4\)"),
    Refusal("SoftmaxOutput", "integers", ROWS, CLASSES, dtype_of_inputs="int32", says="floating-point"),
    Refusal("softmax_cross_entropy", "no such class", ROWS, constant([0, 4, 1]), says="out of bounds for 4 classes"),
    Refusal("softmax_cross_entropy", "not a matrix", CUBE, BY_ROW, says="needs 2"),
    Refusal("LinearRegressionOutput", "too few labels", ROWS, CLASSES, says="a value for each element"),
    Refusal("SVMOutput", "too few labels", ROWS, constant([0, 1]), says="label has shape"),
]
