"""The help of the functions that are made from operators."""

import doctest
from collections import Counter

import pytest

import mxnet as mx
from mxnet._operator_help import COMMON_KEYWORDS, HEADINGS, arguments_of, documentation, entries, scopes_of
from relight._engine import registry

OPERATORS = list(dict.fromkeys(registry.public().values()))
ENTRIES = list(entries())
PLACES = Counter((each.scope, each.key) for places in ENTRIES for each in places)
EXAMPLES = [places[0].scope for places in ENTRIES if places[0].key == "Example"]


def source_of(op, key):
    """The place whose text an operator shows."""
    return next(((scope, key) for scope in reversed(scopes_of(op)) if (scope, key) in PLACES), None)


def test_every_input_and_attribute_has_a_meaning():
    missing = [f"{op.name}: {name}" for op in OPERATORS for name in arguments_of(op) if not source_of(op, name)]
    assert not missing, "Describe these in src/mxnet/_operator_help."


def test_no_text_is_for_an_argument_or_an_operator_that_does_not_exist():
    shown = {source_of(op, key) for op in OPERATORS for key in (*arguments_of(op), *COMMON_KEYWORDS, *HEADINGS)}
    assert not [places[0] for places in ENTRIES if shown.isdisjoint((each.scope, each.key) for each in places)]
    assert not {scope for scope, _ in PLACES} - {place[0] for place in shown if place}


def test_no_argument_has_two_meanings():
    assert not [place for place, count in PLACES.items() if count > 1]


@pytest.mark.parametrize("function", [mx.nd.Convolution, mx.sym.Convolution, mx.npx.convolution])
def test_help_gives_types_meanings_shapes_and_an_example(function):
    assert "    num_filter (an integer; required):\n        The number of output channels.\n" in function.__doc__
    assert "    bias (an array, if the attributes call for it):\n" in function.__doc__
    assert "\n\nShapes:\n    data: (batch, channels" in function.__doc__
    assert "\n\nExample:\n    >>> " in function.__doc__


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name):
    mx.random.seed(0)
    example = doctest.DocTestParser().get_doctest(documentation(registry.get(name)), {"mx": mx}, name, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted and not failed
