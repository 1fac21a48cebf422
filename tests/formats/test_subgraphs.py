"""Control flow in symbol JSON."""

import json

import pytest

import mxnet as mx
from mxnet import nd, sym
from tests.helpers import check


def variable(name):
    return {"op": "null", "name": name, "inputs": []}


def call(op, *inputs, subgraphs=(), **attrs):
    node = {
        "op": op,
        "name": op,
        "inputs": [[at, 0, 0] for at in inputs],
        "attrs": {k: str(v) for k, v in attrs.items()},
    }
    return node | ({"subgraphs": list(subgraphs)} if subgraphs else {})


def graph(*nodes, heads=None):
    return {"nodes": list(nodes), "heads": heads or [[len(nodes) - 1, 0, 0]]}


def load(document):
    return sym.load_json(json.dumps(document | {"attrs": {"mxnet_version": ["int", 10901]}}))


# As in MXNet's files, a subgraph's variables are not in the order of the node's inputs, and a name can come twice.
QUOTIENT = [variable("state"), variable("w"), call("elemwise_div", 0, 1)]
STEP = graph(*QUOTIENT, variable("row"), call("elemwise_sub", 2, 3), heads=[[2, 0, 0], [4, 0, 0]])
ABOVE = graph(variable("state"), variable("w"), call("_greater", 0, 1))
BOTH = [[3, 0, 0], [3, 1, 0]]


def foreach(**changes):
    attrs = {"in_data_locs": [2], "in_state_locs": [0], "remain_locs": [1], "num_out_data": 1, "num_outputs": 2}
    node = call("_foreach", 0, 1, 2, **{"subgraphs": [STEP], "num_args": 4, **attrs, **changes})
    return graph(variable("x"), variable("s"), variable("w"), node, heads=BOTH)


def while_loop(**changes):
    attrs = {"cond_input_locs": [1, 0], "func_input_locs": [1, 2], "func_var_locs": [0], "max_iterations": 3}
    body = graph(*QUOTIENT, heads=[[2, 0, 0], [2, 0, 0]])
    counts = {"num_args": 5, "num_out_data": 1, "num_outputs": 2}
    node = call("_while_loop", 0, 1, 2, **{"subgraphs": [ABOVE, body], **counts, **attrs, **changes})
    return graph(variable("w"), variable("s"), variable("w"), node, heads=BOTH)


def cond(**changes):
    attrs = {"cond_input_locs": [0, 1], "then_input_locs": [1, 0], "else_input_locs": [0, 1], "num_outputs": 1}
    node = call("_cond", 0, 1, **{"subgraphs": [ABOVE, *[graph(*QUOTIENT)] * 2], "num_args": 5, **attrs, **changes})
    return graph(variable("s"), variable("w"), node)


@pytest.mark.parametrize(
    ("document", "want"),
    [(foreach(), [[[4], [1.5]], [-1.5]]), (while_loop(), [[[4], [2], [0]], [2]]), (cond(), [[0.25]])],
)
def test_the_wiring_is_read(document, want):
    loaded = sym.load_json(load(document).tojson())
    loaded._set_attr(lr_mult="1")
    outputs = loaded.eval(x=nd.array([1, 3]), s=nd.array([8]), w=nd.array([2]))
    for output, values in zip(outputs, want, strict=True):
        check(output, values)


def test_the_wiring_is_written():
    x, s, w = map(sym.var, "xsw")
    outputs, _ = sym.contrib.foreach(lambda row, h: (w * h, row), x, s)
    node = json.loads(outputs.tojson())["nodes"][-1]
    wiring = {"in_data_locs": "[2]", "in_state_locs": "[1]", "remain_locs": "[0]"}
    assert node["attrs"] == wiring | {"num_args": "4", "num_out_data": "1", "num_outputs": "2"}
    (body,) = node["subgraphs"]
    assert [each["op"] for each in body["nodes"]] == ["null", "null", "elemwise_mul", "null", "_copy"]
    assert (body["arg_nodes"], body["heads"]) == ([0, 1, 3], [[2, 0, 0], [4, 0, 0]])


@pytest.mark.parametrize(
    ("document", "says"),
    [
        (foreach(subgraphs=[]), "needs 1 subgraphs, but has 0"),
        (foreach(subgraphs=[3]), "'nodes' is missing"),
        (foreach(subgraphs=[ABOVE]), "the body has 1 outputs, but needs 2"),
        (foreach(remain_locs=[0]), "needs a variable of its own"),
        (foreach(num_args=2**60), "needs a variable of its own"),
        (foreach(num_out_data=2), "2 stacks and 1 states do not make 2 outputs"),
        (foreach(num_outputs=2**40), "the number of outputs"),
        (while_loop(func_var_locs=[-1]), "func_var_locs must pick"),
        (while_loop(func_input_locs=[7, 1]), r"cannot be the inputs \[7, 1\]"),
        (while_loop(max_iterations=0), "max_iterations must be at least 1"),
        (cond(else_input_locs=[0]), "the else branch has 2 variables"),
        (cond(num_args=6), "num_args is 6, but there are 3 subgraphs and 2 inputs"),
        (graph(variable("x"), call("relu", 0, subgraphs=[ABOVE])), "takes no subgraphs"),
    ],
)
def test_damage_is_refused_on_loading(document, says):
    with pytest.raises(mx.MXNetError, match=says):
        load(document)


def test_inference_that_would_double_with_each_level_is_refused():
    def nest(growing, depth):
        """Each loop lengthens a state of its own, and the innermost reads them all."""
        if not depth:
            return sym.concat(*growing, dim=0).sum()
        step = lambda h: (None, [sym.concat(h, nest([*growing, h], depth - 1), dim=0)])  # noqa: E731
        return sym.contrib.while_loop(lambda h: h.sum(), step, [sym.zeros(1)], 1)[1][0].sum()

    assert nest([sym.var("x")], 4).infer_shape(x=(2,))[1] == [(1,)]
    with pytest.raises(mx.MXNetError, match="through one body 64 times"):
        sym.load_json(nest([sym.var("x")], 24).tojson()).infer_shape(x=(2,))


def test_the_deepest_nesting_works_and_deeper_is_refused():
    def nest(x, depth):
        step = lambda h: (None, [nest(h, depth - 1)])  # noqa: E731
        return sym.contrib.while_loop(lambda h: h.sum(), step, [x], 1)[1][0] if depth else x * sym.var("w")

    document = json.loads(nest(sym.var("x"), 32).tojson())
    executor = load(document).simple_bind(mx.cpu(), x=(2,))
    check(executor.forward(True, x=nd.array([1, 2]), w=nd.array([3, 4]))[0], [3, 8])
    executor.backward()
    check(executor.grad_dict["w"], [1, 2])

    with pytest.raises(mx.MXNetError, match="nested more than 32 levels"):
        nest(sym.var("x"), 33)
    for _ in range(100):
        document = cond(subgraphs=[document, ABOVE, ABOVE])
    with pytest.raises(mx.MXNetError, match="nested more than 32 levels"):
        load(document)
