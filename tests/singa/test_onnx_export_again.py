"""A model that is imported, fine-tuned and exported again."""

import numpy as np
import onnx
import pytest

from singa import autograd, layer, opt, sonnx
from tests.onnx_import.helpers import encoder_layer, parsed, tokens
from tests.singa.helpers import get, put
from tests.singa.onnx_helpers import assert_same, floats, in_runtime


def ports(infos):
    def axes(tensor):
        return [each.dim_param or each.dim_value for each in tensor.shape.dim]

    return [(each.name, each.type.tensor_type.elem_type, axes(each.type.tensor_type)) for each in infos]


class Classifier(sonnx.SONNXModel):
    def __init__(self, source):
        super().__init__(source)
        self.head, self.optimizer = layer.Linear(3), opt.SGD(0.1)

    def forward(self, ids, mask):
        return self.head(autograd.reduce_mean(super().forward(ids, mask)[0], [1], keepdims=0))

    def train_one_batch(self, ids, mask, labels):
        loss = autograd.softmax_cross_entropy(self.forward(ids, mask), labels)
        self.optimizer(loss)
        return loss


@pytest.mark.parametrize("use_graph", [False, True])
def test_inputs_keep_their_names_types_and_varying_axes(use_graph):
    net, inputs = Classifier(source := encoder_layer()), list(map(put, tokens(3, 6)))
    net.compile(inputs, use_graph=use_graph)
    losses = [get(net(*inputs, put([0, 1, 2])))[0] for _ in range(5)]
    assert losses[-1] < losses[0]
    net.eval()
    net(*inputs)
    model = sonnx.to_onnx(inputs, [net(*inputs)])
    onnx.checker.check_model(model, full_check=True)
    assert ports(model.graph.input) == ports(source.graph.input)
    assert ports(model.graph.output)[0][2] == ["batch", 3]
    others = tokens(5, 11)
    assert_same(in_runtime(model, others), [get(net(*map(put, others)))])


def test_outputs_and_weights_keep_their_names():
    imported, inputs = sonnx.prepare(source := encoder_layer()), list(map(put, tokens(2, 5)))
    model = sonnx.to_onnx(inputs, imported.run(inputs))
    assert ports(model.graph.output) == ports(source.graph.output)
    assert {each.name for each in model.graph.initializer} == imported.states.keys()


def test_an_input_that_is_named_or_read_twice():
    imported = sonnx.prepare(parsed("(int64[n] ids) => (float[n] y) { y = Cast<to=1>(ids) }"))
    x = put(np.int32([1, 2]))
    x.name = "mine"
    model = sonnx.to_onnx([x], [autograd.add(imported.run([x])[0], x)])
    assert ports(model.graph.input) == [("mine", onnx.TensorProto.INT64, ["n"])]
    assert_same(in_runtime(model, [np.array([1, 2, 3])]), [np.float32([2, 4, 6])])


@pytest.mark.parametrize("opset", [9, 13, 18, 21])
def test_singas_own_operators_are_written_in_the_opset_of_the_import(opset):
    autograd.training = False
    older = sonnx.prepare(parsed("(float[n,3,4] x) => (float[n,3,4] y) { y = Softmax<axis=1>(x) }", 9))
    imported = sonnx.prepare(parsed("(float[n,3,4] x) => (float[n,3,4] y) { y = Softmax<axis=1>(x) }", opset))

    def forward(x):
        h = autograd.softmax(autograd.dropout(imported.run(older.run([x]))[0]), 1)
        first, second = autograd.split(autograd.unsqueeze(h, 1), 3, [1, 3])
        return [autograd.squeeze(first, 1), autograd.reduce_mean(second, [3]), autograd.reduce_sum(h, [1], 0)]

    x, other = put(5 * floats(2, 3, 4)), 5 * floats(5, 3, 4)
    model = sonnx.to_onnx([x], forward(x))
    assert model.opset_import[0].version == max(opset, 11)
    assert_same(in_runtime(model, [other]), map(get, forward(put(other))))
