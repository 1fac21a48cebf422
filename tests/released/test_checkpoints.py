"""The checkpoints of every release open, and training resumes from them."""

import pickle

import numpy as np
import pytest

from mxnet import gluon, nd
from tests.released.checkpoints import IMAGES, STEPS, classifier, singa_model, train, trainer_for


def check(folder, name, found):
    with np.load(folder / "expected.npz") as expected:
        np.testing.assert_allclose(found, expected[name], rtol=1e-3, atol=1e-4)


def unpickled(folder, name):
    return pickle.loads((folder / f"{name}.pkl").read_bytes())


def test_an_export(folder):
    net = gluon.SymbolBlock.imports(str(folder / "net-symbol.json"), "data", str(folder / "net-0000.params"))
    check(folder, "net", net(nd.array(IMAGES)).asnumpy())


def test_training_resumes(folder):
    net = classifier()
    net.load_parameters(str(folder / "net.params"))
    trainer = trainer_for(net)
    trainer.load_states(str(folder / "net.states"))
    check(folder, "resumed", train(net, trainer))


@pytest.mark.parametrize("name", ["net", "imported"])
def test_a_pickled_block(folder, name):
    check(folder, "net", unpickled(folder, name)(nd.array(IMAGES)).asnumpy())


def test_a_pickled_recurrent_layer(folder):
    check(folder, "recurrent", unpickled(folder, "recurrent")(nd.array(STEPS)).asnumpy())


def test_pickled_values(folder):
    for array in unpickled(folder, "arrays"):
        np.testing.assert_array_equal(array.asnumpy(), STEPS[0])
    assert unpickled(folder, "metric").get()[1] == pytest.approx(0.8)
    assert unpickled(folder, "symbol").eval(x=nd.ones(1))[0].asscalar() == 2


def test_singa_states(folder):
    model, predict = singa_model()
    model.load_states(str(folder / "singa.zip"))
    check(folder, "singa", predict())
