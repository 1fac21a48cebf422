"""Inference through the shape operators from partial shapes, forwards and backwards. 0 is an unknown size."""

import pytest

import mxnet as mx
from mxnet import sym

x, y, z = sym.var("x"), sym.var("y"), sym.var("z")
PADDED = sym.pad(x, mode="reflect", pad_width=(0, 0, 0, 0, 1, 2, 0, 1))
PARTS = sym._internal._split_v2(x, indices=(0, 2), axis=1)

# A symbol, the shape of x, and the shape that follows for its first output.
FORWARDS = {
    "reshape copies an unknown size": (x.reshape((0, 0, 2, 2)), (0, 3, 4), (0, 3, 2, 2)),
    "reshape infers beside an unknown batch": (x.reshape((0, -1)), (0, 3, 4), (0, 12)),
    "reshape cannot infer from an unknown size": (x.reshape((-1, 4)), (0, 3, 4), (0, 4)),
    "reshape merges and splits": (x.reshape((-3, -4, 2, -1)), (0, 3, 4), (0, 2, 2)),
    "flatten": (x.flatten(), (0, 3, 4), (0, 12)),
    "expand_dims": (x.expand_dims(-1), (0, 3), (0, 3, 1)),
    "squeeze": (x.squeeze(axis=1), (0, 1, 3), (0, 3)),
    "squeeze cannot tell whether an unknown size is 1": (x.squeeze(), (0, 1, 3), ()),
    "transpose": (x.transpose(axes=(2, 0, 1)), (0, 3, 4), (4, 0, 3)),
    "broadcast_to": (x.broadcast_to(shape=(0, 5, 2)), (0, 1, 0), (0, 5, 2)),
    "broadcast_like an unknown size": (sym.broadcast_like(x, sym.var("y", shape=(0, 0))), (1, 3), (0, 3)),
    "tile": (x.tile(reps=(2, 2, 2)), (0, 3), (2, 0, 6)),
    "repeat": (x.repeat(repeats=2, axis=1), (0, 3), (0, 6)),
    "pad": (PADDED, (0, 3, 0, 4), (0, 3, 0, 5)),
    "diag of unknown width": (x.diag(), (3, 0, 2), (2, 0)),
    "diag of unknown height": (x.diag(), (0, 3, 2), (2, 0)),
    "concat with an unknown part": (sym.concat(x, y), (2, 3), (2, 0)),
    "stack": (sym.stack(x, y, axis=-1), (0, 3), (0, 3, 2)),
    "split": (x.split(num_outputs=2), (0, 6), (0, 3)),
    "split at points": (PARTS, (4, 0), (4, 2)),
    "topk": (x.topk(k=2), (3, 0), (3, 2)),
}

# A symbol, the shape of its output, and the shapes of its arguments before and after inference.
BACKWARDS = {
    "reshape to given sizes": (x.reshape((6, 4)), (), [(0, 3, 4)], [(2, 3, 4)]),
    "reshape with codes": (x.reshape((-3, -1)), (6, 4), [(2, 0, 4)], [(2, 3, 4)]),
    "reshape leaves two unknowns": (x.reshape((6, 4)), (), [(0, 0, 4)], [(0, 0, 4)]),
    "flatten": (x.flatten(), (2, 12), [(2, 0, 4)], [(2, 3, 4)]),
    "expand_dims": (x.expand_dims(-2), (2, 1, 3), [()], [(2, 3)]),
    "squeeze": (x.squeeze(axis=0), (2, 3), [(0, 0, 0)], [(1, 2, 3)]),
    "reshape_like": (x.reshape_like(y), (), [(0, 4), (2, 6)], [(3, 4), (2, 6)]),
    "transpose": (x.transpose(axes=(2, 0, 1)), (4, 2, 3), [()], [(2, 3, 4)]),
    "swapaxes": (x.swapaxes(0, 1), (0, 2), [(0, 3)], [(2, 3)]),
    "broadcast_axis": (x.broadcast_axes(axis=1, size=3), (2, 3), [(0, 1)], [(2, 1)]),
    "depth_to_space": (x.depth_to_space(2), (1, 2, 4, 6), [()], [(1, 8, 2, 3)]),
    "space_to_depth": (x.space_to_depth(2), (1, 8, 2, 3), [()], [(1, 2, 4, 6)]),
    "tile": (x.tile(reps=(2, 1, 2)), (2, 4, 6), [(0, 0)], [(4, 3)]),
    "repeat": (x.repeat(repeats=2, axis=-1), (4, 6), [(0, 0)], [(4, 3)]),
    "pad": (PADDED, (2, 3, 7, 5), [()], [(2, 3, 4, 4)]),
    "sort": (x.sort(), (2, 3), [()], [(2, 3)]),
    "concat shares the other axes": (sym.concat(x, y), (), [(0, 3, 4), (2, 1, 0)], [(2, 3, 4), (2, 1, 4)]),
    "concat finds one missing part": (sym.concat(x, y), (2, 5), [(0, 3), ()], [(2, 3), (2, 2)]),
    "concat does not guess two": (sym.concat(x, y), (2, 4), [(), ()], [(2, 0), (2, 0)]),
    "recurrent weights come in equal pairs": (
        sym._internal._rnn_param_concat(x, y, z, dim=0),
        (20,),
        [(0,), (6,), (0,)],
        [(7,), (6,), (7,)],
    ),
    "stack": (sym.stack(x, y, axis=1), (3, 2, 4), [(), ()], [(3, 4), (3, 4)]),
    "split": (x.split(num_outputs=3)[1], (2, 4), [()], [(2, 12)]),
    "split and squeeze": (x.split(num_outputs=3, axis=-1, squeeze_axis=True)[2], (2,), [()], [(2, 3)]),
    "split at points": (PARTS[1], (4, 5), [()], [(4, 7)]),
    "identity like": (sym._internal._identity_with_attr_like_rhs(x, y), (), [(), (2, 3)], [(2, 3), (2, 3)]),
}

CONTRADICTIONS = {
    "no whole size fits": (x.reshape((5, 5)), (), (0, 4)),
    "the known part is already too long": (sym.concat(x, y), (2, 2), (2, 3)),
    "an odd remainder": (sym._internal._rnn_param_concat(x, y, z, dim=0), (9,), (2,)),
    "another number of slices": (sym.stack(x, y), (3, 2), ()),
    "the new axis is not of size 1": (x.expand_dims(0), (2, 3), ()),
    "not a multiple of the repeats": (x.repeat(repeats=2, axis=0), (5,), (0,)),
}


def each(table):
    return pytest.mark.parametrize("row", table.values(), ids=table)


def read_as(symbol, shape):
    """Return a graph whose last argument tells the symbol's shape."""
    return sym.elemwise_add(symbol, sym.var("reader", shape=shape))


@each(FORWARDS)
def test_what_is_known_of_the_input_reaches_the_output(row):
    symbol, given, expected = row
    assert symbol.infer_shape_partial(x=given)[1][0] == expected


@each(BACKWARDS)
def test_what_is_known_of_the_output_reaches_the_inputs(row):
    symbol, output, given, expected = row
    assert read_as(symbol, output).infer_shape_partial(*given)[0][:-1] == expected


@each(CONTRADICTIONS)
def test_partial_shapes_that_cannot_fit_are_refused(row):
    symbol, output, given = row
    with pytest.raises(mx.MXNetError, match=r"shape|negative size"):
        read_as(symbol, output).infer_shape_partial(x=given)


def test_an_empty_axis_is_not_an_unknown_one_in_numpy_shape_mode():
    with mx.np_shape():
        assert sym.concat(x, y).infer_shape_partial(x=(-1, 0), y=(2, 3))[:2] == ([(2, 0), (2, 3)], [(2, 3)])
        assert x.reshape((0, 0)).infer_shape_partial(x=(0, -1))[1] == [(0, -1)]


@pytest.mark.parametrize(
    ("symbol", "names"),
    [
        (sym.split(x, 1, name="n"), ["n_output0"]),
        (sym._internal._split_v2(x, indices=(0,), name="n"), ["n_output"]),
        (sym.sort(x, name="n"), ["n_output0"]),
        (sym.topk(x, name="n"), ["n_output"]),
        (sym.topk(x, ret_typ="value", name="n"), ["n_output0"]),
        (sym.topk(x, ret_typ="both", name="n"), ["n_output0", "n_output1"]),
    ],
)
def test_outputs_have_mxnets_names(symbol, names):
    assert symbol.list_outputs() == names
    assert symbol.get_internals().list_outputs() == ["x", *names]
