from dataclasses import replace

import numpy as np

from tests.operators.table import Case, Input, Refusal, index, positive, uniform


def floats(*shape, draw=uniform):
    return replace(draw(*shape), differentiable=False, fixed_dtype="float32")


def integers(dtype, *shape, most=None):
    limits = np.iinfo(dtype)
    low, high = max(limits.min, -(most or limits.max)), most or limits.max
    return Input(lambda rng, kind: rng.randint(low, high + 1, shape).astype(np.float64), False, dtype)


def ends(*numbers):
    return [index([number]) for number in numbers]


def calibrated(low, high):
    return {"min_calib_range": low, "max_calib_range": high}


def case(name, label, *inputs, **attrs):
    return Case(f"_contrib_{name}", label, *inputs, dtypes=("float32",), training=False, **attrs)


def refusal(name, label, *inputs, **attrs):
    return Refusal(f"_contrib_{name}", label, *inputs, **attrs)


def pointwise_sums(data, weight, bias, *_):
    """The data's scale is 255.5 / 2, the weight's 127.5 and the bias's 127.5 / 0.125."""
    sums = np.einsum("nchw,fc->nfhw", data, weight[..., 0, 0]) + np.trunc(bias * 255.5 / 16)[:, None, None]
    reach = 2 / 255 / 127 * 2**31
    return [sums, [-reach], [reach]]


def mixed_sum(lhs, rhs, *_):
    return [np.clip(np.rint((lhs * 1 / 127.5 + rhs * 3 / 255.5) * 127.5 / 2.3), -128, 127), [-1], [2.3]]


def lstm(data, parameters, hidden, cell, scale, shift):
    def rounded(values):
        return (np.clip(np.rint(values * scale + shift), 0, 255) - shift) / scale

    weight = np.hstack([parameters[:48].reshape(12, 4), parameters[48:84].reshape(12, 3)])
    step = np.abs(weight).max(1, keepdims=True) / 127
    weight, bias = np.rint(weight / step) * step, parameters[84:].reshape(2, 12).sum(0)
    hidden, outputs = rounded(hidden), []
    for row in (data - shift) / scale:
        gates = np.split(np.hstack([row, hidden[0]]) @ weight.T + bias, 4, axis=1)
        admit, forget, _, emit = (1 / (1 + np.exp(-gate)) for gate in gates)
        cell = forget * cell + admit * np.tanh(gates[2])
        hidden = rounded(emit * np.tanh(cell))
        outputs.append(hidden[0])
    return [np.stack(outputs), hidden, cell]


SIGNED, UNSIGNED = integers("int8", 2, 3, 4, 5), integers("uint8", 2, 3, 4, 5)
DENSE = integers("int8", 4, 60), integers("int8", 4)
FACTORS, REACH = (SIGNED, SIGNED, *ends(-1, 1, -2, 2)), 2 / 127**2 * 2**31
BELL = np.rint(1000 * np.exp(-(np.abs(np.linspace(-8, 8, 61)) ** 1.5))) + (np.arange(61) == 59)
HISTOGRAM = index(BELL), index(np.linspace(-3, 3, 62).astype("float32"))
NORM = floats(3), floats(3), floats(3), floats(3, draw=positive)
LSTM = integers("uint8", 3, 2, 4), floats(12 * (4 + 3 + 2)), floats(1, 2, 3), floats(1, 2, 3), *ends(60, 128)

CASES = [
    case("quantize", "int8", floats(3, 5), *ends(-1.3, 1.7), out_type="int8"),
    case("quantize", "uint8", floats(3, 5), *ends(0, 1.7)),
    case("quantize_v2", "its own range", floats(3, 5)),
    case("quantize_v2", "its own range as uint8", floats(3, 5, draw=positive), out_type="uint8"),
    case("quantize_v2", "auto and signed", floats(2, 3, 2, 2), out_type="auto", **calibrated(-1.3, 0.7)),
    case("quantize_v2", "auto and unsigned", floats(2, 3, 2, 2), out_type="auto", **calibrated(0, 1.3)),
    case("quantize_v2", "quantised already", UNSIGNED, out_type="uint8"),
    case("quantize_v2", "zeros", index([0, 0]), reference=lambda x: [x, [0], [0]]),
    case("quantize_asym", "its own range", floats(2, 3, 4)),
    case("quantize_asym", "calibrated", floats(2, 3, 4), **calibrated(-1.1, 1.7)),
    case("quantize_asym", "int8", SIGNED, reference=lambda x: [x + 128, [1], [128]]),
    case("dequantize", "int8", SIGNED, *ends(-3, 2)),
    case("dequantize", "uint8", UNSIGNED, *ends(0, 2)),
    case("requantize", "its own range", integers("int32", 3, 5, most=9999), *ends(-1e6, 1e6)),
    case(
        "requantize", "uint8", integers("int32", 3, 5, most=9999), *ends(-1e6, 1e6), out_type="auto", **calibrated(0, 3)
    ),
    case("quantized_act", "int8", SIGNED, *ends(-1, 2), act_type="relu", reference=lambda x, *r: [x.clip(0), *r]),
    case("quantized_act", "uint8", UNSIGNED, *ends(0, 2), act_type="relu", reference=lambda *given: list(given)),
    case("quantized_flatten", "image", SIGNED, *ends(-1, 2)),
    case("quantized_pooling", "max", SIGNED, *ends(-1, 2), kernel=(3, 3), pad=(1, 1), stride=(2, 2)),
    case("quantized_pooling", "mean", UNSIGNED, *ends(0, 2), kernel=(3, 3), pad=(1, 1), pool_type="avg"),
    case("quantized_pooling", "global", SIGNED, *ends(-1, 2), kernel=(1, 1), global_pool=True, pool_type="avg"),
    case("quantized_embedding", "rows", index([[2, 0], [3, 2]]), DENSE[0], *ends(-1, 2), input_dim=4, output_dim=60),
    case("quantized_batch_norm", "int8", SIGNED, *NORM, *ends(-2, 2), fix_gamma=False, **calibrated(-5, 4)),
    case("quantized_batch_norm", "uint8", UNSIGNED, *NORM, *ends(0, 2), fix_gamma=False, **calibrated(-5, 4)),
    case("quantized_concat", "one scale", UNSIGNED, UNSIGNED, *ends(0, 2, 0, 2), num_args=2),
    case("quantized_concat", "two dtypes", SIGNED, UNSIGNED, *ends(-1.1, 1, 0, 2.3), num_args=2, dim=2),
    case("quantized_elemwise_add", "int8", SIGNED, SIGNED, *ends(-1.1, 1, -2, 2.3), **calibrated(-2.9, 2)),
    case("quantized_elemwise_add", "uint8", UNSIGNED, UNSIGNED, *ends(0, 1.1, 0, 2.3), **calibrated(0, 2.9)),
    case(
        "quantized_elemwise_add",
        "mixed",
        SIGNED,
        UNSIGNED,
        *ends(-1, 1, 0, 3),
        **calibrated(-1, 2.3),
        reference=mixed_sum,
    ),
    case("quantized_elemwise_mul", "int32", *FACTORS, reference=lambda a, b, *_: [a * b, [-REACH], [REACH]]),
    case(
        "quantized_elemwise_mul",
        "int8",
        *FACTORS,
        **calibrated(-2.9, 2),
        reference=lambda a, b, *_: [np.trunc(a * b * 2 / 127.5 / 2.9), [-2.9], [2]],
    ),
    case(
        "quantized_elemwise_mul",
        "float32",
        *FACTORS,
        enable_float_output=True,
        reference=lambda a, b, *_: a * b * 2 / 127.5**2,
    ),
    case("quantized_fully_connected", "bias", UNSIGNED, *DENSE, *ends(0, 2.1, -1, 1.3, -0.7, 0.3), num_hidden=4),
    case(
        "quantized_fully_connected",
        "last axis",
        SIGNED,
        integers("int8", 4, 5),
        *ends(-2, 2.1, -1, 1.3),
        num_hidden=4,
        no_bias=True,
        flatten=False,
    ),
    case(
        "quantized_conv",
        "pointwise",
        UNSIGNED,
        integers("int8", 4, 3, 1, 1),
        DENSE[1],
        *ends(0, 2, -1, 1, -0.125, 0.125),
        kernel=(1, 1),
        num_filter=4,
        reference=pointwise_sums,
    ),
    case(
        "quantized_rnn", "one layer", *LSTM, mode="lstm", state_size=3, num_layers=1, state_outputs=True, reference=lstm
    ),
    case("calibrate_entropy", "an outlier", *HISTOGRAM, num_quantized_bins=7),
]

REFUSED = [
    refusal("quantize_v2", "float64", index([1], "float64"), says="needs to be float32, int8 or uint8"),
    refusal("quantize_v2", "endless range", floats(2), **calibrated(0, "inf"), says="must be finite"),
    refusal("dequantize", "floats", floats(2), *ends(0, 1), says="needs to be int8, uint8 or int32"),
    refusal("dequantize", "range of two", SIGNED, index([0, 0]), *ends(1), says=r"needs shape \(1,\)"),
    refusal(
        "quantized_pooling", "floats", floats(1, 1, 2, 2), *ends(0, 1), kernel=(1, 1), says="Convert with quantize"
    ),
    refusal("quantized_pooling", "sums", SIGNED, *ends(0, 1), kernel=(1, 1), pool_type="sum", says="'avg' or 'max'"),
    refusal("quantized_act", "tanh", SIGNED, *ends(0, 1), act_type="tanh", says="must be 'relu'"),
    refusal("quantized_concat", "no ranges", SIGNED, SIGNED, says="two ends of a range for each"),
    refusal("calibrate_entropy", "few bins", *HISTOGRAM, says="at least 255, but has 61"),
]
