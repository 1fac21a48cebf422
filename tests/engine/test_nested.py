from collections import namedtuple

from relight._core.system.nested import SEQUENCES, leaves, map_instances, map_leaves

Pair = namedtuple("Pair", "first second")
NESTED = [1, ("a", {"b": 2, "c": [None]}), Pair(3, ())]


def test_leaves_come_in_order():
    assert leaves(NESTED) == [1, "a", 2, None, 3]
    assert leaves(NESTED, int) == [1, 2, 3]
    assert leaves(NESTED, int, SEQUENCES) == [1, 3]
    assert (leaves(1, int), leaves("a", int)) == ([1], [])


def test_a_map_keeps_the_containers():
    found = map_instances(lambda number: -number, NESTED, int)
    assert found == [-1, ("a", {"b": -2, "c": [None]}), Pair(-3, ())] and type(found[2]) is Pair


def test_a_map_may_build_other_containers():
    assert map_leaves(type, NESTED, SEQUENCES, None) == [int, [str, dict], [int, []]]
    assert map_leaves(lambda _: 1, NESTED, build=lambda _, counts: sum(counts)) == 5
