"""`mx.rnn`: symbolic cells, their checkpoints, and buckets of sentences."""

import numpy as np
import pytest

import mxnet as mx
from mxnet import nd, rnn, sym
from tests.helpers import check, random_array


def arguments(graph, shape):
    shapes = zip(graph.list_arguments(), graph.infer_shape(data=shape)[0], strict=True)
    return {name: random_array(*each) / 2 for name, each in shapes}


def unrolled(cell, layout="NTC"):
    return cell.unroll(3, sym.var("data"), layout=layout, merge_outputs=True)[0]


@pytest.mark.parametrize("mode", ["lstm", "gru", "rnn_tanh", "rnn_relu"])
@pytest.mark.parametrize(("layout", "bidirectional"), [("NTC", True), ("TNC", False)])
def test_unfused_cells_run_a_fused_checkpoint(mode, layout, bidirectional, tmp_path):
    fused = rnn.FusedRNNCell(4, 2, mode, bidirectional, dropout=0.5)
    stack, graph, prefix = fused.unfuse(), unrolled(fused, layout), str(tmp_path / "net")
    args = arguments(graph, (3, 3, 5))
    rnn.do_rnn_checkpoint(fused, prefix, period=2)(1, graph, args, {})
    check(unrolled(stack, layout).eval(**rnn.load_rnn_checkpoint([stack], prefix, 2)[1])[0], graph.eval(**args)[0])
    check(rnn.load_rnn_checkpoint(fused, prefix, 2)[1][f"{mode}_parameters"], args[f"{mode}_parameters"])


def test_outputs_and_arguments_have_mxnets_names():
    outputs, states = rnn.ResidualCell(rnn.LSTMCell(5)).unroll(2, sym.var("data"))
    names = ["lstm_t0_out_plus_residual", "lstm_t1_out_plus_residual", "lstm_t1_out", "lstm_t1_state"]
    assert [each.name for each in outputs + states] == names
    assert outputs[0].list_arguments() == [
        "data",
        "lstm_i2h_weight",
        "lstm_i2h_bias",
        "lstm_h2h_weight",
        "lstm_h2h_bias",
    ]
    _, states = rnn.FusedRNNCell(5, get_next_state=True).unroll(2, sym.var("data"))
    assert sym.Group(states).list_outputs() == ["lstm_rnn_state_output", "lstm_rnn_statecell_output"]


def test_cells_with_the_same_params_share_weights():
    first = rnn.GRUCell(2, prefix="a_")
    stack = rnn.SequentialRNNCell()
    for cell in (
        first,
        rnn.DropoutCell(0.5),
        rnn.ZoneoutCell(rnn.GRUCell(2, prefix="b_", params=first.params), 0.5, 0.5),
    ):
        stack.add(cell)
    assert len(arguments(unrolled(stack), (1, 3, 2))) == 5
    assert stack.state_shape == [(0, 2)] * len(stack.begin_state(func=sym.var))


@pytest.mark.parametrize("own", [None, mx.init.Constant(3)])
def test_the_fused_initializer_fills_gate_by_gate(own):
    cell, packed = rnn.FusedRNNCell(2, 2, bidirectional=True, prefix=""), nd.full(240, 9)
    described = mx.init.InitDesc("parameters", {"__init__": mx.init.FusedRNN(own, 2, 2, "lstm", True, 5).dumps()})
    mx.init.One()(described, packed)
    for name, part in cell.unpack_weights({"parameters": packed}).items():
        expected = (3 if own else 1) if "weight" in name else 5 * name.endswith("_f_bias")
        check(part, np.full(part.shape, expected))


@pytest.mark.parametrize("kind", [rnn.ConvRNNCell, rnn.ConvLSTMCell, rnn.ConvGRUCell])
def test_convolutional_cells_take_the_size_of_the_strided_input(kind):
    graph = unrolled(kind((1, 2, 8, 6), 4, i2h_stride=(2, 1), h2h_dilate=(2, 2)))
    args = arguments(graph, (2, 3, 2, 8, 6))
    assert graph.eval(**args)[0].shape == (2, 3, 4, 4, 6)
    assert f"{kind.__name__[:-4]}_h2h_weight" in args


def test_encode_sentences():
    assert rnn.encode_sentences(["ab", "bc"], invalid_label=1) == ([[0, 2], [2, 3]], {"\n": 1, "a": 0, "b": 2, "c": 3})
    assert rnn.encode_sentences(["xay"], {"a": 0}, unknown_token="?") == ([[1, 0, 1]], {"a": 0, "?": 1})
    with pytest.raises(AssertionError, match="Unknown token 'x'"):
        rnn.encode_sentences(["x"], {"a": 0})


@pytest.mark.parametrize("layout", ["NT", "TN"])
def test_sentences_come_padded_to_their_buckets(layout, caplog):
    sentences = [[1], [2, 3], [4, 5, 6], [7, 8, 9, 1], [9] * 7]
    batches = rnn.BucketSentenceIter(sentences, 2, [6, 4, 2], invalid_label=0, layout=layout)
    assert "Discarded 1 " in caplog.text
    assert (batches.buckets, batches.default_bucket_key) == ([2, 4], 4)
    for _ in range(2):
        found = {}
        for batch in batches:
            assert batch.provide_data[0].shape == batch.provide_label[0].shape == batch.data[0].shape
            words, labels = (np.moveaxis(x[0].asnumpy(), layout.index("N"), 0) for x in (batch.data, batch.label))
            found[batch.bucket_key] = sorted(np.hstack([words, labels]).tolist())
        assert found == {2: [[1, 0, 0, 0], [2, 3, 3, 0]], 4: [[4, 5, 6, 0, 5, 6, 0, 0], [7, 8, 9, 1, 8, 9, 1, 0]]}
        batches.reset()


@pytest.mark.parametrize(
    ("call", "error", "says"),
    [
        (lambda: rnn.BucketSentenceIter([[1, 2]], 2), ValueError, "no sentence fits"),
        (lambda: rnn.FusedRNNCell(2, mode="elman"), ValueError, "mode must be one of"),
        (lambda: rnn.FusedRNNCell(2).unpack_weights({"lstm_parameters": nd.ones(41)}), mx.MXNetError, "suits no size"),
        (lambda: rnn.ZoneoutCell(rnn.FusedRNNCell(2)), AssertionError, "Unfuse"),
        (lambda: rnn.LSTMCell(2).unroll(2, None), AssertionError, "inputs must be given"),
    ],
)
def test_misuse_is_explained(call, error, says):
    with pytest.raises(error, match=says):
        call()
