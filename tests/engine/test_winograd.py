"""Winograd's transform must not let one window's rounding errors into another's result."""

from functools import partial

import numpy as np
import pytest
import torch

from mxnet import autograd, nd, sym
from relight._kernels.native import winograd
from tests.helpers import leaf, with_threads

#: The error allowed, as a share of the sum of the magnitudes of an output's own terms. The kernels aim at 1/512.
TOLERANCE = 1 / 256


def normal(rng, shape):
    return rng.standard_normal(shape)


def rectangle(rng, shape):
    rows, columns = (sorted(rng.choice(size + 1, 2, replace=False)) for size in shape[2:])
    return ..., slice(*rows), slice(*columns)


def holes(rng, shape, fill=normal, channels=slice(None)):
    values = fill(rng, shape)
    for _ in range(2):
        values[:, channels][rectangle(rng, shape)] = 0
    return values


def flat(rng, shape):
    return np.full(shape, rng.uniform(0.1, 1))


def one_pixel(rng, shape):
    values = np.zeros(shape)
    values[0, :, rng.integers(shape[2]), rng.integers(shape[3])] = normal(rng, shape[1])
    return values


def outliers(rng, shape, fill=normal):
    values = fill(rng, shape)
    for _ in range(3):
        image, channel, row, column = rng.integers(shape)
        values[image, rng.choice([channel, slice(None)]), row, column] = -(10 ** rng.uniform(1, 10))
    return values


def fading(rng, shape):
    return np.abs(normal(rng, shape)) * 10 ** rng.uniform(-8, 0, (shape[0], 1, 1, shape[3]))


def uneven_channels(rng, shape):
    return holes(rng, shape) * 10 ** rng.uniform(-4, 4, (shape[1], 1, 1))


def tiny(rng, shape):
    return holes(rng, shape) * 1e-24


def integers(rng, shape):
    return rng.integers(-2, 3, shape).astype(float)


def not_finite(rng, shape):
    values = holes(rng, shape)
    for value in rng.choice([np.nan, np.inf, -np.inf], 2):
        values[tuple(rng.integers(shape))] = value
    return values


def masked_taps(rng, shape):
    return normal(rng, shape) * (np.arange(9).reshape(3, 3) < rng.integers(1, 6))


def masked_channels(rng, shape):
    return normal(rng, shape) * (np.arange(shape[0])[:, None] % 2 == np.arange(shape[1]) % 2)[..., None, None]


def pruned(rng, shape):
    return normal(rng, shape) * (rng.random(shape) < 10 ** rng.uniform(-3, 0))


def centred(rng, shape):
    values = normal(rng, shape)
    return values - values.mean(1, keepdims=True)


flat_holes = partial(holes, fill=flat)
IMAGES = [
    *(normal, holes, flat_holes, partial(holes, channels=slice(None, None, 2)), one_pixel),
    *(outliers, partial(outliers, fill=flat), fading, uneven_channels, integers, not_finite),
]
FILTERS = [normal, flat, masked_taps, masked_channels, pruned, centred, outliers, tiny, integers, not_finite]


def in_float64(data, weight, head, pad):
    """Return the output and both gradients, as plain sums of products over the padded image."""
    data = torch.nn.functional.pad(torch.tensor(data, dtype=torch.float64), (pad[1], pad[1], pad[0], pad[0]))
    weight, head = (torch.tensor(each, dtype=torch.float64) for each in (weight, head))
    windows = data.unfold(2, 3, 1).unfold(3, 3, 1)
    around = torch.nn.functional.pad(head, (2 - pad[1], 2 - pad[1], 2 - pad[0], 2 - pad[0]))
    return [
        torch.einsum("ncyxij,fcij->nfyx", windows, weight).numpy(),
        torch.einsum("nfyxij,fcij->ncyx", around.unfold(2, 3, 1).unfold(3, 3, 1), weight.flip(2, 3)).numpy(),
        torch.einsum("ncyxij,nfyx->fcij", windows, head).numpy(),
    ]


def check_within(found, exact, mass, tolerance=TOLERANCE):
    """Where all of an output's terms are zero this allows no error, and NaN and infinity must be where they belong."""
    found, finite = found.asnumpy(), np.isfinite(exact)
    np.testing.assert_array_equal(found[~finite], exact[~finite])
    wrong = ~(np.abs(found[finite] - exact[finite]) <= tolerance * mass[finite])
    assert not wrong.any(), f"{found[finite][wrong]} should be {exact[finite][wrong]}"


def check_convolution(data, weight, head, pad, tolerance=TOLERANCE):
    """Check the prepared and the unprepared layer, and both gradients."""
    data, weight, head = (each.astype("float32") for each in (data, weight, head))
    settings = {"kernel": (3, 3), "pad": pad, "num_filter": len(weight), "no_bias": True}
    exact, masses = in_float64(data, weight, head, pad), in_float64(abs(data), abs(weight), abs(head), pad)
    prepared = nd.CachedOp(sym.Convolution(sym.var("x"), **settings))(nd.array(data), nd.array(weight))
    check_within(prepared, exact[0], masses[0], tolerance)
    data, weight = leaf(data), leaf(weight)
    with autograd.record():
        output = nd.Convolution(data, weight, **settings)
    output.backward(nd.array(head))
    for each in zip([output, data.grad, weight.grad], exact, masses, strict=True):
        check_within(*each, tolerance)


@pytest.fixture
def at_any_size(library, monkeypatch):
    monkeypatch.setattr(winograd, "pays", lambda geometry, *_: geometry.kernel == (3, 3))


def random_shapes(rng):
    """Return the shapes of an image, a weight and an output, and the padding."""
    batch, channels, filters, height, width = rng.integers([1, 1, 2, 3, 3], [4, 80, 80, 22, 22]).tolist()
    pad = tuple(rng.integers(3, size=2).tolist())
    output = batch, filters, height + 2 * pad[0] - 2, width + 2 * pad[1] - 2
    return (batch, channels, height, width), (filters, channels, 3, 3), output, pad


@pytest.mark.parametrize("seed", range(2 * len(FILTERS)))
def test_an_error_depends_only_on_its_own_window(at_any_size, seed):
    rng = np.random.default_rng(seed)
    for at, image in enumerate(IMAGES):
        data, weight, output, pad = random_shapes(rng)
        filters, head = FILTERS[seed % len(FILTERS)], IMAGES[(at + seed) % len(IMAGES)]
        arrays = image(rng, data), filters(rng, weight), head(rng, output)
        with_threads(1 + at % 3, partial(check_convolution, *arrays, pad))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("image", [flat_holes, outliers])
@pytest.mark.parametrize("shape", [(2, 32, 40, 37), (1, 260, 14, 14)], ids=["many bands", "many channels"])
def test_layers_that_take_the_transform_by_default(library, shape, image, threads):
    rng = np.random.default_rng(0)
    arrays = image(rng, shape), flat(rng, (70, shape[1], 3, 3)), image(rng, (shape[0], 70, *shape[2:]))
    with_threads(threads, partial(check_convolution, *arrays, (1, 1)))


@pytest.mark.parametrize("image", IMAGES)
def test_a_dilated_window_keeps_its_error_too(at_any_size, image):
    rng, step = np.random.default_rng(0), 2 + IMAGES.index(image) % 2
    data, weight = image(rng, (1, 20, 17, 23)).astype("float32"), masked_taps(rng, (24, 20, 3, 3)).astype("float32")
    attrs = {"kernel": (3, 3), "dilate": (step, step), "pad": (step, step), "num_filter": 24, "no_bias": True}
    found = nd.Convolution(nd.array(data), nd.array(weight), **attrs)
    for top, left in np.ndindex(step, step):  # Each of these parts is convolved as if the others were not there.
        part = data[..., top::step, left::step]
        head = np.zeros((1, 24, *part.shape[2:]))
        exact, mass = in_float64(part, weight, head, (1, 1))[0], in_float64(abs(part), abs(weight), head, (1, 1))[0]
        check_within(found[:, :, top::step, left::step], exact, mass)


@pytest.mark.parametrize("unit", [1, 1 / 16])
def test_sums_of_small_integers_are_exact(at_any_size, unit):
    rng = np.random.default_rng(0)
    for threads in 1, 2, 3:
        *shapes, pad = random_shapes(rng)
        arrays = [integers(rng, shape) * unit for shape in shapes]
        with_threads(threads, partial(check_convolution, *arrays, pad, tolerance=0))


def test_terms_that_cancel_exactly_give_zero(library):
    rng = np.random.default_rng(0)
    data, weight = (rng.choice([-1.0, 1.0], shape) for shape in [(1, 32, 16, 16), (32, 32, 3, 3)])
    signs = np.sign(in_float64(data, weight, data, (1, 1))[0])
    layer = nd.Convolution(
        nd.array(data / 1024), nd.array(weight), kernel=(3, 3), num_filter=32, pad=(1, 1), no_bias=True
    )
    assert (signs == 0).any()
    np.testing.assert_array_equal(layer.sign().asnumpy(), signs)


def test_a_convolved_mask_counts_exactly(library):
    mask = np.ones((1, 64, 32, 32))
    mask[:, :, 9:22, 6:23] = 0
    check_convolution(mask, np.ones((64, 64, 3, 3)), mask, (1, 1), tolerance=0)


def test_a_local_mean_of_squares_is_never_negative(library):
    squares = holes(np.random.default_rng(0), (1, 32, 32, 32)) ** 2
    check_convolution(squares, np.full((32, 32, 3, 3), 1 / 288), squares, (1, 1))


def test_a_huge_pixel_leaves_the_windows_that_miss_it_alone(library):
    rng = np.random.default_rng(0)
    data, weight = normal(rng, (1, 32, 16, 16)), normal(rng, (32, 32, 3, 3))
    data[:, :, 5, 5] = -1e9
    check_convolution(data, weight, data, (1, 1), tolerance=1e-5)


def test_a_causal_mask_passes_no_gradient_to_later_pixels(library):
    rng, shape = np.random.default_rng(0), (1, 32, 16, 16)
    weight = normal(rng, (32, 32, 3, 3))
    weight[:, :, 1, 1:] = weight[:, :, 2] = 0
    check_convolution(normal(rng, shape), weight, one_pixel(rng, shape), (1, 1))


def test_a_transform_that_overflows_leaves_the_result_finite(library):
    rng, shape = np.random.default_rng(0), (1, 32, 16, 16)
    data = rng.choice([-3e38, 3e38], shape)
    check_convolution(data, normal(rng, (32, 32, 3, 3)) / 1000, normal(rng, shape) / 1000, (1, 1))


@pytest.mark.parametrize("recorded", [False, True], ids=["joined", "in training"])
@pytest.mark.parametrize("image", [holes, outliers, integers, not_finite])
def test_with_a_bias_an_activation_and_a_residual_that_is_overwritten(at_any_size, image, recorded):
    rng = np.random.default_rng(0)
    data = image(rng, (2, 35, 15, 18))
    weight, bias = (integers if image is integers else masked_channels)(rng, (70, 35, 3, 3)), normal(rng, 70)

    def pointwise(x, name):
        return sym.Convolution(x, sym.var(name), kernel=(1, 1), num_filter=70, num_group=70, no_bias=True)

    # The layers on either side multiply by one. They put the residual and the output into the joined layers' arena.
    residual = pointwise(sym.var("other"), "before")
    layer = sym.Convolution(sym.var("x"), sym.var("w"), sym.var("b"), kernel=(3, 3), num_filter=70, pad=(1, 1))
    graph = pointwise(sym.LeakyReLU(layer + residual, slope=0.5), "after")
    other, ones = normal(rng, (2, 70, 15, 18)), np.ones((70, 1, 1, 1))
    given = {"x": data, "w": weight, "b": bias, "other": other, "before": ones, "after": ones}
    with autograd.record() if recorded else autograd.pause():
        found = with_threads(2, lambda: nd.CachedOp(graph)(*(leaf(given[name]) for name in graph.list_inputs())))

    added = bias[:, None, None] + other
    exact = in_float64(data, weight, other, (1, 1))[0] + added
    mass = in_float64(abs(data), abs(weight), other, (1, 1))[0] + 1e-3 * (abs(bias[:, None, None]) + abs(other))
    check_within(found, np.maximum(exact, exact / 2), mass)
