import logging
import pickle
from unittest import mock

import numpy as np
import pytest

import mxnet as mx
from relight._ops.optim.update_op import UpdateOp
from tests.helpers import check
from tests.module.models import (
    MOMENTUM,
    START,
    TWO,
    X,
    Y,
    batch,
    batches,
    by_hand,
    check_weights,
    network,
    ready,
    start,
    train,
)

SETUPS = {
    "one context": dict,
    "one context and a store": lambda: {"kvstore": mx.kv.create("local")},
    "two contexts": lambda: {"context": TWO},
    "uneven shares": lambda: {"context": TWO, "work_load_list": [3, 1], "kvstore": "device"},
    "a store that only sums": lambda: {"context": TWO, "kvstore": mx.kv.create("teststore")},
}
each_setup = pytest.mark.parametrize("setup", SETUPS.values(), ids=SETUPS)


@each_setup
def test_training_follows_the_mathematics(setup):
    check_weights(train(ready(**setup())), by_hand())


@pytest.mark.parametrize("store", [lambda: "local", mx.kv.create])
def test_sgd_updates_all_weights_in_one_kernel(store):
    with mock.patch.object(UpdateOp, "apply_to_all", autospec=True, side_effect=UpdateOp.apply_to_all) as update:
        train(ready(kvstore=store()), [batch()])
    counts = [len(call.args[1][0]) for call in update.call_args_list]
    assert counts == [4]


@each_setup
@pytest.mark.parametrize("saver", SETUPS.values(), ids=SETUPS)
def test_a_run_resumes_exactly_on_any_contexts(saver, setup, tmp_path):
    train(ready(**saver())).save_checkpoint(tmp_path / "net", 1, save_optimizer_states=True)
    settings = setup()
    kvstore = settings.pop("kvstore", "local")
    resumed = mx.mod.Module.load(tmp_path / "net", 1, load_optimizer_states=True, **settings)
    check_weights(train(ready(resumed, kvstore)), by_hand(epochs=2))


@each_setup
def test_values_set_after_the_optimizer_are_the_ones_that_are_updated(setup):
    module = ready(**setup())
    module.init_params(mx.init.One(), force_init=True)
    module.set_params(start(), {})
    check_weights(train(module), by_hand())


@each_setup
def test_rebinding_keeps_what_was_learned(setup):
    module = train(ready(**setup()))
    module.bind(batches().provide_data, batches().provide_label, force_rebind=True)
    check_weights(train(module), by_hand(epochs=2))


def test_fit_calls_back_logs_and_saves(tmp_path, caplog):
    module, seen = mx.mod.Module(network()), []
    with caplog.at_level(logging.INFO):
        module.fit(
            batches(),
            eval_data=batches(),
            optimizer_params=MOMENTUM,
            arg_params=start(),
            num_epoch=2,
            batch_end_callback=[
                lambda param: seen.append((param.epoch, param.nbatch, len(param.locals["data_batch"].data[0]))),
                mx.callback.Speedometer(8, 2),
                mx.callback.log_train_metric(3),
                mx.callback.ProgressBar(4, 8),
            ],
            epoch_end_callback=[
                mx.callback.do_checkpoint(tmp_path / "a", 2),
                mx.callback.module_checkpoint(module, tmp_path / "b"),
            ],
        )
    assert seen == [(epoch, number, 8) for epoch in range(2) for number in range(3)]
    assert sorted(path.name for path in tmp_path.glob("*.params")) == [
        "a-0002.params",
        "b-0001.params",
        "b-0002.params",
    ]
    check_weights(mx.model.load_checkpoint(tmp_path / "a", 2)[1], by_hand(epochs=2))
    accuracy = np.mean(module.predict(X).asnumpy().argmax(1) == Y)
    for line in f"Epoch[1] Validation-accuracy={accuracy:f}", "Epoch[1] Batch [0-2]\tSpeed: ", "[====----] 50%":
        assert line in caplog.text
    assert "Iter[1] Batch[0] Train-accuracy=" in caplog.text
    assert "Train-accuracy=nan" not in caplog.text  # Though the speedometer has just reset the metric.


@pytest.mark.parametrize("context", [mx.cpu(), TWO])
def test_predict_drops_padding_and_score_counts_it(context):
    module = ready(context=context)
    whole = module.predict(X[:20])
    check(module.predict(batches(8, 20)), whole)
    assert [len(outputs[0]) for outputs in module.predict(batches(8, 20), merge_batches=False)] == [8, 8, 4]
    right = whole.asnumpy().argmax(1) == Y[:20]
    assert module.score(batches(8, 20), "acc") == [("accuracy", pytest.approx((right.sum() + right[:4].sum()) / 24))]


def test_num_batch_takes_no_batch_that_it_does_not_run():
    module, data = ready(), batches()
    parts = [module.predict(data, num_batch=1, reset=False) for _ in range(3)]
    check(mx.nd.concat(*parts, dim=0), module.predict(X))


def test_predicting_an_array_does_not_train():
    module = ready(mx.mod.Module(network(normalized=True)))
    module.predict(X)
    check(module.get_params()[1]["norm_moving_mean"], np.zeros(6))


def test_labels_come_back_after_a_batch_without_them():
    module = ready()
    module.predict(X[:3])
    module.predict(X[:8])
    check_weights(train(module), by_hand())


def test_a_shape_that_would_change_a_weight_is_refused_and_changes_nothing():
    module = ready()
    with pytest.raises(mx.MXNetError, match="hidden_weight"):
        module.predict(np.zeros((8, 4)))
    check_weights(train(module), by_hand())


def test_a_list_has_a_batch_for_each_context():
    halves = list(batches(4))
    module = train(ready(context=TWO), [halves[:2], halves[2:4], halves[4:]])
    check_weights(module, by_hand())
    accuracy = mx.metric.Accuracy()
    module.update_metric(accuracy, [half.label for half in halves[4:]], pre_sliced=True)
    assert accuracy.get()[1] == np.mean(module.get_outputs()[0].asnumpy().argmax(1) == Y[16:])


def test_fixed_parameters_stay():
    weights = train(ready(fixed_param_names=["hidden_weight"], context=[*TWO, mx.cpu(2)])).get_params()[0]
    assert np.array_equal(weights["hidden_weight"].asnumpy(), START["hidden_weight"].astype("float32"))
    assert weights["scores_bias"].asnumpy().any()


def test_running_statistics_are_the_mean_over_the_contexts():
    module = ready(mx.mod.Module(network(normalized=True), context=TWO))
    module.forward(batch(), is_train=True)
    hidden = X[:8] @ START["hidden_weight"].T + START["hidden_bias"]
    check(module.get_params()[1]["norm_moving_mean"], 0.1 * hidden.mean(0), tol=1e-4)


def test_weight_decay_does_not_wear_down_a_fixed_gamma():
    module = ready(mx.mod.Module(network(normalized=True)))
    train(module).forward(batch(), is_train=True)
    check(module.get_params()[0]["norm_gamma"], np.ones(6))


def test_a_shared_module_sees_the_others_training():
    trainer, reader = ready(), mx.mod.Module(network())
    reader.bind([("data", (2, 5))], for_training=False, shared_module=trainer)
    train(trainer)
    check_weights(reader, by_hand())
    check(reader.predict(X), trainer.predict(X))


def test_time_major_inputs_and_outputs_of_another_length():
    data = mx.sym.var("data")
    outputs = mx.sym.Group([mx.sym.square(data, __layout__="TN"), mx.sym.swapaxes(data, 0, 1).reshape(-1)])
    module = mx.mod.Module(outputs, label_names=None, context=TWO)
    module.bind([mx.io.DataDesc("data", (24, 5), layout="TN")], inputs_need_grad=True)
    module.init_params()
    module.forward(mx.io.DataBatch([mx.nd.array(X)]))
    module.backward([mx.nd.ones((24, 5)), mx.nd.arange(120)])
    assert [shape for _, shape in module.output_shapes] == [(24, 5), (120,)]
    check(module.get_outputs()[0], X**2)
    check(module.get_input_grads()[0], 2 * X + np.arange(120).reshape(5, 24).T)


def test_states_carry_over():
    total = mx.sym.elemwise_add(mx.sym.var("data"), mx.sym.var("total"))
    module = mx.mod.Module(total, label_names=None, state_names=["total"], context=TWO)
    module.bind([("data", (8, 5))], for_training=False)
    module.init_params()
    module.set_states(value=1)
    for merged in True, False:
        module.forward(batch())
        module.set_states(module.get_outputs(merged))
    check(module.get_states()[0], 1 + 2 * X[:8])


def test_groups_place_arrays_and_outputs():
    with mx.AttrScope(ctx_group="first"):
        doubled = mx.sym.var("a") * 2
    with mx.AttrScope(ctx_group="second"):
        product = doubled * mx.sym.var("b")
    module = mx.mod.Module(product, ["a", "b"], None, group2ctxs={"first": mx.cpu(1), "second": [mx.cpu(2)]})
    module.bind([("a", (24, 5)), ("b", (24, 5))], inputs_need_grad=True)
    module.init_params()
    module.forward_backward(mx.io.DataBatch([mx.nd.array(X), mx.nd.array(X + 1)]))
    assert [each.context for each in module.get_input_grads() + module.get_outputs()] == [
        mx.cpu(1),
        mx.cpu(2),
        mx.cpu(2),
    ]
    check(module.get_input_grads()[0], 2 * X + 2)


@pytest.mark.parametrize("prepared", [True, False])
@each_setup
def test_row_sparse_weights_update_only_the_rows_that_occur(setup, prepared):
    settings = setup()
    kvstore = settings.pop("kvstore", "local")
    weight = mx.sym.var("weight", shape=(9, 1), stype="row_sparse")
    loss = mx.sym.LinearRegressionOutput(mx.sym.sparse.dot(mx.sym.var("data", stype="csr"), weight), name="softmax")
    module = mx.mod.Module(loss, **settings)
    module.bind([("data", (4, 9))], [("softmax_label", (4, 1))])
    module.init_params(arg_params={"weight": mx.nd.ones((9, 1)).tostype("row_sparse")})
    module.init_optimizer(kvstore, optimizer_params={"learning_rate": 0.5})
    expected = np.ones((9, 1))
    for columns in [0, 1, 1, 4], [4, 2, 0, 0], [1, 2, 3, 4]:
        x = np.eye(9)[columns]
        each = mx.io.DataBatch([mx.nd.array(x).tostype("csr")], [mx.nd.zeros((4, 1))])
        module.prepare(each, (lambda b: {"weight": b.data[0].indices}) if prepared else None)
        train(module, [each])
        expected -= 0.5 * x.T @ x @ expected / 4
    assert module.get_params()[0]["weight"].stype == "row_sparse"
    check_weights(module, {"weight": expected})


@pytest.mark.parametrize(
    ("act", "error", "says"),
    [
        (lambda m: mx.mod.Module(network(), ["image"]), ValueError, "image"),
        (lambda m: mx.mod.Module(network()).forward(batch()), AssertionError, "call bind first"),
        (lambda m: m.set_params({"hidden_bias": mx.nd.ones(6)}, {}), RuntimeError, "hidden_weight"),
        (lambda m: m.set_params({"hiden_bias": mx.nd.ones(6)}, {}, allow_missing=True), ValueError, "hiden_bias"),
        (
            lambda m: m.set_params({n: a + 1 for n, a in start().items()} | {"scores_bias": mx.nd.ones(1)}, {}),
            ValueError,
            "scores_bias",
        ),
        (lambda m: m.forward(mx.nd.array(X)), TypeError, "DataBatch"),
        (lambda m: m.forward(batch(1)), ValueError, "too small"),
        (lambda m: m.get_input_grads(), AssertionError, "inputs_need_grad"),
        (lambda m: m.fit(batches()), AssertionError, "num_epoch"),
    ],
)
def test_mistakes_are_named_and_do_no_harm(act, error, says):
    module = ready(context=TWO)
    with pytest.raises(error, match=says):
        act(module)
    check_weights(train(module), by_hand())


def test_gluon_parameter_files_are_told_from_checkpoints(tmp_path):
    mx.nd.save(tmp_path / "net-0000.params", start())
    with pytest.raises(ValueError, match="export"):
        mx.model.load_params(tmp_path / "net", 0)


def test_a_checkpoint_that_lacks_a_weight_is_reported(tmp_path):
    mx.model.save_checkpoint(
        tmp_path / "net", 0, network(), {n: a for n, a in start().items() if n != "hidden_bias"}, {}
    )
    with pytest.warns(UserWarning, match="hidden_bias"):
        mx.mod.Module.load(tmp_path / "net", 0).bind([("data", (1, 5))])


@pytest.mark.filterwarnings("ignore:mx.model.FeedForward is deprecated")
@pytest.mark.parametrize("lengths", [{"num_epoch": 2}, {"num_epoch": 3, "epoch_size": 2}])
def test_feedforward(lengths, tmp_path):
    counts = []
    model = mx.model.FeedForward.create(
        network(),
        batches(),
        ctx=TWO,
        arg_params=start(),
        batch_end_callback=lambda p: counts.append(p.nbatch),
        **lengths,
        **MOMENTUM,
    )
    assert counts == [*range(1, lengths.get("epoch_size", 3) + 1)] * lengths["num_epoch"]
    check_weights(model.arg_params, by_hand(epochs=2))
    outputs, data, labels = model.predict(batches(8, 20), return_data=True)
    check(data, X[:20])
    check(labels, Y[:20])
    model.save(tmp_path / "net")
    for other in mx.model.FeedForward.load(tmp_path / "net", model.num_epoch), pickle.loads(pickle.dumps(model)):
        check(other.predict(X[:20]), outputs)
    assert model.score(batches(10, 20)) == pytest.approx(np.mean(outputs.argmax(1) == Y[:20]))


@pytest.mark.filterwarnings("ignore:mx.model.FeedForward is deprecated")
def test_feedforward_learns_from_arrays():
    model = mx.model.FeedForward(network(), num_epoch=20, numpy_batch_size=10, initializer=mx.init.Xavier(), **MOMENTUM)
    model.fit(X, Y[:, None], eval_data=(X, Y))
    assert np.mean(model.predict(X).argmax(1) == Y) > 0.9


def test_a_loop_on_the_executor_manager():
    symbol, data, names = network(), batches(), list(START)
    manager = mx.executor_manager.DataParallelExecutorManager(symbol, TWO, data, symbol.list_arguments(), names, [])
    weights = start()
    manager.set_params(weights, {})
    store, _ = mx.model._create_kvstore("local", 2, weights)
    store.set_optimizer(mx.optimizer.SGD(rescale_grad=1 / 8, param_idx2name=dict(enumerate(names)), **MOMENTUM))
    mx.model._initialize_kvstore(store, manager.param_arrays, weights, names, True)
    for each in data:
        manager.load_data_batch(each)
        manager.forward(is_train=True)
        manager.backward()
        mx.model._update_params_on_kvstore(manager.param_arrays, manager.grad_arrays, store, names)
    manager.copy_to(weights, {})
    check_weights(weights, by_hand())


def test_labels_under_another_name_are_not_trained_on_as_zeros():
    data = mx.io.NDArrayIter(X, {"label": Y}, batch_size=8)
    with pytest.raises(ValueError, match=r"trains on the labels \['softmax_label'\], but .* \['label'\]"):
        mx.mod.Module(network()).fit(data, num_epoch=1)


def test_fit_says_how_to_pass_arrays():
    with pytest.raises(TypeError, match="NDArrayIter"):
        mx.mod.Module(network()).fit(X, num_epoch=1)
