"""The pickles of every release load, and what they hold still works.

A pickle names private modules, classes and attributes. If a test here fails because a class has moved, list it in
`relight/_formats/moved_classes.py`. If its attributes have changed, let its `__setstate__` take the old ones.
"""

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
