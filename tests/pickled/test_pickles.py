"""What MXNet pickled does here what the original did there. `mxnet/_pickled.py` says how to mend a class."""

import contextlib
import json
import pickle
import re
import zipfile

import pytest

import mxnet as mx
from tests.pickled import samples
from tests.pickled.store import ARCHIVE
from tests.released.test_pickles import objects_in

with zipfile.ZipFile(ARCHIVE) as archive:
    PICKLES, EXPECTED = pickle.loads(archive.read("pickles.pkl")), json.loads(archive.read("expected.json"))

#: These turn a seed into other numbers here, so a new one is the measure.
DRAWN_OTHERWISE = re.compile(
    r"init.Orthogonal|transforms.Random(Brightness|Contrast|Saturation|Hue|ColorJitter|Lighting)"
)

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("pickled")):
        samples.write_files()
    return folder


@pytest.fixture(autouse=True)
def among_the_files(files, monkeypatch):
    monkeypatch.chdir(files)


@pytest.mark.parametrize("name", samples.SAMPLES)
def test_a_sample_and_its_own_pickle_do_what_the_original_did(name):
    found = samples.outcome(name, samples.new(name)) if DRAWN_OTHERWISE.fullmatch(name) else EXPECTED[name]
    expected = [pytest.approx(each, 1e-3, 1e-4, nan_ok=True) if type(each) is float else each for each in found]
    loaded = pickle.loads(PICKLES[name])
    again = pickle.loads(pickle.dumps(loaded))
    assert samples.outcome(name, loaded) == expected
    assert samples.outcome(name, again) == expected
    if not isinstance(loaded, mx.mod.BaseModule):  # MXNet cannot pickle a bound one either.
        pickle.dumps(loaded)


@pytest.mark.parametrize("name", samples.SAMPLES)
def test_a_sample_has_every_attribute_that_a_new_one_has(name):
    """This finds an attribute that only some rare use would miss."""
    old, new = objects_in(PICKLES[name]), objects_in(pickle.dumps(samples.new(name)))
    for cls in old.keys() & new.keys():
        needed = set.intersection(*(set(getattr(each, "__dict__", ())) for each in new[cls]))
        for each in old[cls]:
            assert {key for key in needed if not hasattr(each, key)} == set(), cls


def test_a_parameter_that_was_on_a_gpu_opens_without_one():
    param = pickle.loads(PICKLES["parameter"])
    saved = vars(param) | {"_ctx_list": [mx.gpu(mx.context.num_gpus())], "_ctx_map": [[], [], [0]], "_trainer": None}
    del saved["_trainer_ref"]
    moved = mx.gluon.Parameter.__new__(mx.gluon.Parameter)
    moved.__setstate__(saved)
    assert moved.list_ctx() == [mx.cpu()]
    assert samples.outcome("parameter", moved) == pytest.approx(EXPECTED["parameter"])


@pytest.mark.parametrize(
    ("name", "later"),
    [
        ("gluon.nn.BatchNorm", "fuse_relu _callback _monitor_all"),
        ("gluon.rnn.GRU", "_dtype _use_sequence_length skip_states"),
        ("new_array_iterator", "layout"),
        ("optimizer.Adam", "aggregate_updates"),
    ],
)
def test_a_sample_works_without_what_mxnet_gained_after_version_1_4(name, later):
    loaded = pickle.loads(PICKLES[name])
    for attribute in later.split():
        del vars(loaded)[attribute]
    assert samples.outcome(name, loaded) == samples.outcome(name, pickle.loads(PICKLES[name]))
