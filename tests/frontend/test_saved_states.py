"""Whatever `save_states` writes, `load_states` reads, and no file chooses code to run."""

import argparse
import array
import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import logging
import math
import operator
import os
import pickle
import random
import re
import types
from pathlib import Path

import numpy as np
import pytest

import mxnet as mx
from mxnet import autograd, gluon, nd
from mxnet.optimizer import SGD, get_updater


class Schedule(mx.lr_scheduler.LRScheduler):
    def __init__(self, held=None):
        super().__init__(0.1)
        self.held, self.shape = held, self._falling

    def _falling(self, updates):
        return 0.1 / (1 + updates)

    def __call__(self, updates):
        return self.shape(updates)


class Phase(enum.Enum):
    WARM = 1


@dataclasses.dataclass(frozen=True)
class Settings:
    epochs: int


class Slotted:
    __slots__ = ("best",)

    def __init__(self, best):
        self.best = best

    def __eq__(self, other):
        return self.best == other.best

    __hash__ = None


class AttributeDict(dict):
    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(name)
        return self[name]


Milestone = collections.namedtuple("Milestone", "step rate")


def halve(number, times=1):
    return number / 2**times


def trainer_of(schedule):
    net = gluon.nn.Dense(1, in_units=2)
    net.initialize()
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"lr_scheduler": schedule})
    with autograd.record():
        net(nd.ones((1, 2))).backward()
    return trainer


def resumed(held, held_at_first=None):
    """Return what a schedule holds after its trainer has been saved, and loaded into a new one."""
    first, second = trainer_of(Schedule(held)), trainer_of(Schedule(held_at_first))
    first.step(1)
    first.save_states("run.states")
    second.load_states("run.states")
    assert second.learning_rate == 0.05
    return second.optimizer.lr_scheduler.held


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


DATA = [
    argparse.Namespace(epochs=9, out=Path("runs/a"), dtype=float),
    types.SimpleNamespace(steps=range(1, 9, 2), part=slice(3)),
    collections.deque([0.5, (1, int)], maxlen=3),
    collections.defaultdict(list, a=[1]),
    collections.Counter([30, 30, 60]),
    collections.OrderedDict(kind=np.dtype("float16")),
    {frozenset({1, 2}), 1j, Phase.WARM},
    datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC),
    [datetime.timedelta(1), datetime.date(2020, 1, 2), decimal.Decimal("0.1"), fractions.Fraction(1, 3)],
    [Settings(3), Slotted(0.5), Milestone(10, 0.1)],
    [math.cos, np.exp, np.mean, min, operator.lt, np.uint16, np.bool_, np.str_("a")],
    [logging.getLogger("training"), re.compile("bias$"), mx.cpu(1)],
]


@pytest.mark.parametrize("held", DATA, ids=lambda held: type(held).__name__)
def test_data_loads_into_any_trainer(held):
    found = resumed(held)
    assert (found, type(found)) == (held, type(held))


@pytest.mark.parametrize("make", [random.Random, np.random.RandomState, np.random.default_rng])
def test_a_random_generator_goes_on_where_it_stopped(make):
    generator = make(1)
    generator.random()
    assert resumed(generator).random() == generator.random()


def test_functions_load_into_a_trainer_that_holds_them():
    plain, partial = resumed([halve, functools.partial(halve, times=3)], halve)
    assert (plain, partial(8)) == (halve, 1)


def test_a_schedule_may_be_a_function():
    trainer_of(halve).save_states("run.states")
    trainer = trainer_of(halve)
    trainer.load_states("run.states")
    assert trainer.optimizer.lr_scheduler is halve


def test_a_subclass_of_dict_gets_its_items():
    assert resumed(AttributeDict(epochs=9), AttributeDict()).epochs == 9


def test_a_schedule_keeps_the_block_that_it_has():
    old, new = gluon.nn.Dense(1), gluon.nn.Dense(1)
    assert resumed(old, new) is new


def test_what_cannot_be_read_safely_is_kept_with_a_warning():
    own = array.array("i", [2])
    with pytest.warns(UserWarning, match="keeps the one that it has"):
        assert resumed(array.array("i", [1]), own) is own
    with pytest.raises(mx.MXNetError, match="fewer objects"):
        resumed(own, [own, array.array("i")])


def test_states_of_the_programs_own_classes_load():
    first, second = get_updater(SGD()), get_updater(SGD())
    first.states[0] = Milestone(Slotted(1), collections.deque([nd.ones(1)]))
    second.set_states(first.get_states())
    assert (second.states[0].step.best, second.states[0].rate[0].asscalar()) == (1, 1)


def test_what_could_not_be_loaded_is_not_saved():
    Path("run.states").write_bytes(b"old")
    with pytest.raises(mx.MXNetError, match="not saved, because they could not be loaded"):
        trainer_of(Schedule(np.array([None]))).save_states("run.states")
    assert Path("run.states").read_bytes() == b"old"


class Folders:
    def make(self):
        os.mkdir("made")


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize(
    "held",
    [
        os.mkdir,
        functools.partial(os.mkdir, "made"),
        collections.defaultdict(os.getpid),
        Path("made").mkdir,
        Folders().make,
        Calls(os.mkdir, "made"),
        Calls(halve, 1),
        array._array_reconstructor,
    ],
)
def test_a_file_can_neither_call_a_function_nor_plant_one(held):
    updater = get_updater(SGD(lr_scheduler=Schedule([halve, array.array("i")])))
    with pytest.raises(mx.MXNetError, match="not allowed"):
        updater.set_states(pickle.dumps(({}, SGD(lr_scheduler=Schedule(held)))))
    assert not os.path.exists("made")
