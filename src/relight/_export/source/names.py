"""Identifiers from the names in a model. Only lower-case ASCII letters and digits get through."""

import builtins
import keyword
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from torch import nn

from relight._export.source import library

_WEIGHT_WORDS = "weight", "bias", "gamma", "beta", "alpha", "parameters"
_MOST_WORDS, _MOST_LETTERS = 3, 24
#: A word of more letters than this is a class's name that Gluon made a scope of.
_LONG = 16
#: The share of a block's layers that settles its scope. A shortcut often has a scope of its own.
MOST = 0.6
_RESERVED = {*keyword.kwlist, *dir(builtins), *library.names(), "self", "torch", "nn", "load", "load_model", "l", "o"}
#: What no variable, and what no attribute of a module, may be called.
VARIABLES = frozenset({*_RESERVED, "layer", "i", "step", "other"})
ATTRIBUTES = frozenset({*keyword.kwlist, *dir(nn.Module()), "forward"})


def words(name: str) -> list[str]:
    """Split a name, and drop what Gluon adds to every layer's."""
    return [word[:_MOST_LETTERS] for word in re.findall("[a-z0-9]+", name[:1000].lower()) if word != "fwd"]


def of_layer(weight: str) -> str:
    """Return the name of the layer that a weight belongs to."""
    found = words(weight)
    return "_".join(found[:-1] if found and found[-1] in _WEIGHT_WORDS else found)


def shared_start(names: Iterable[str], share: float = 1) -> list[str]:
    """Return the words that all the names start with, or at least some share of them."""
    found, start = list(map(words, names)), list[str]()
    least = share * len(found)
    while counts := Counter(each[len(start)] for each in found if each[len(start) :]):
        ((word, count),) = counts.most_common(1)
        if count < least:
            break
        start.append(word)
        found = [each for each in found if each[: len(start)] == start]
    return start


def shortener(everyone: Sequence[str], share: float = 1) -> Callable[[str], str]:
    """Return what gives the telling part of a name among these: without their scope, and Gluon's made-up words."""
    scope = shared_start(everyone, share)
    # A word such as `conv0` tells nothing, unless there is a `conv1` in the same scope.
    counted = {
        (*found[:at], unnumbered(word))
        for found in map(words, everyone)
        for at, word in enumerate(found)
        if not _is_first_of_kind(word)
    }

    def short(name: str) -> str:
        if not (found := words(name)):
            return ""
        start = min(len(scope), len(found) - 1) if found[: len(scope)] == scope else 0
        is_idle = [
            _is_first_of_kind(word) and (*found[:at], unnumbered(word)) not in counted for at, word in enumerate(found)
        ]
        while (
            start < len(found) - 1 and (is_idle[start] or len(found[start]) > _LONG) and found[start + 1][0].isalpha()
        ):
            start += 1
        kept = found[start:]
        if start and kept[0][0].isdigit():
            kept.insert(0, unnumbered(found[start - 1]))
        if kept[1:] and "norm" in kept[-1]:
            kept[-1] = unnumbered(kept[-1]) if is_idle[-1] else kept[-1]
        elif is_idle[-1] or kept[-1] == "conv2d":
            kept = kept[:-1] or [unnumbered(kept[-1])]
        return "_".join(kept[-_MOST_WORDS:])

    return short


def short(name: str) -> str:
    """Return the telling part of a name that stands alone."""
    return shortener([name, ""])(name)


def _is_first_of_kind(word: str) -> bool:
    return bool(re.fullmatch(r"[a-z]+(v\d[a-z]?)?0", word))


def unnumbered(name: str) -> str:
    """Drop the number that counts layers of one kind through the whole model."""
    return re.sub(r"(?<![a-z0-9])([a-z]+)\d+$", r"\1", name)


def identifier(name: str, reserved: frozenset[str], otherwise: str) -> str:
    """Return a name that is safe to print. `otherwise` stands in for an empty one, and goes before a digit."""
    found = words(name)
    while len(name := "_".join(found) or otherwise) > _MOST_LETTERS:
        del found[0]
    return f"{otherwise}_{name}" if name[0].isdigit() else f"{name}_" if name in reserved else name


def numbered(wishes: Sequence[str]) -> list[str]:
    """Make identifiers distinct. Those that are wanted several times are counted from 1."""
    counts, last = Counter(wishes), Counter[str]()
    taken, found = {wish for wish in wishes if counts[wish] == 1}, []
    for wish in wishes:
        name = wish
        while counts[wish] > 1 and (name == wish or name in taken):
            last[wish] += 1
            name = f"{wish}{'_' * wish[-1].isdigit()}{last[wish]}"
        taken.add(name)
        found.append(name)
    return found


def snake_case(name: str) -> str:
    """Return a class's name as an attribute's."""
    return re.sub("(?<=[a-z])(?=[A-Z][a-z])", "_", name.removeprefix("nn.")).lower()
