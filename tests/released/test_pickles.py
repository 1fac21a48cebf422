"""The pickles of every release load, and what they hold still works.

A pickle names private modules, classes and attributes. If a test here fails because a class has moved, list it in
`relight/_formats/moved_classes.py`. If its attributes have changed, give the class a default for a new
one, or let its `__setstate__` take the old ones.
"""

import collections
import io
import json
import pickle
import pkgutil
import zipfile

import pytest

from tests.released import samples
from tests.released.conftest import FOLDERS


def member(folder, name):
    with zipfile.ZipFile(folder / "samples.zip") as archive:
        return archive.read(name)


STORED = [
    pytest.param(folder, name, expected, id=f"{folder.name}-{name}")
    for folder in FOLDERS
    for name, expected in json.loads(member(folder, "expected.json")).items()
]


@pytest.mark.parametrize(("folder", "name", "expected"), STORED)
def test_a_sample_does_what_it_did(folder, name, expected, monkeypatch):
    monkeypatch.chdir(folder)  # Data sets name their files.
    found = samples.outcome(name, member(folder, f"{name}.pkl"))
    assert found == [pytest.approx(each, 2e-3, 2e-4, nan_ok=True) if type(each) is float else each for each in expected]


def objects_in(pickled):
    """Return the objects of Relight's classes that a pickle holds, by class."""
    found = collections.defaultdict(list)

    class Collector(pickle.Pickler):
        def reducer_override(self, value):
            if not isinstance(value, type) and type(value).__module__.startswith(("mxnet", "singa", "relight")):
                found[type(value)].append(value)
            return NotImplemented

    Collector(io.BytesIO()).dump(pickle.loads(pickled))
    return found


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("folder", "name", "expected"), STORED)
def test_a_sample_has_every_attribute_that_a_new_one_has(folder, name, expected, monkeypatch):
    """This finds an attribute that only some rare use would miss."""
    monkeypatch.chdir(folder)
    make, _ = samples.SAMPLES[name]
    old, new = objects_in(member(folder, f"{name}.pkl")), objects_in(pickle.dumps(make()))
    for cls in old.keys() & new.keys():
        needed = set.intersection(*(set(getattr(each, "__dict__", ())) for each in new[cls]))
        for each in old[cls]:
            assert needed - set(object.__dir__(each)) == set(), cls


def unbound(function):
    return getattr(function, "__func__", function)


def test_public_classes_and_functions_are_found_where_they_were_defined(folder):
    """A pickle can hold any of them, as a data set holds its transform."""
    wrong = {}
    for path, pickled in pickle.loads(member(folder, "public.pkl")).items():
        try:
            if unbound(pickle.loads(pickled)) is not unbound(pkgutil.resolve_name(path)):
                wrong[path] = "it is something else"
        except (AttributeError, ImportError) as error:
            wrong[path] = error
    assert wrong == {}


@pytest.mark.filterwarnings("ignore")
def test_the_warning_can_be_sampled_after_it_was_given():
    samples.array(2, 2).tostype("csr").softmax()
    assert "dense copies" in str(samples.fallback_warning())
