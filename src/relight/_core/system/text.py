"""Showing text that came from a file, and telling names apart."""

from collections import Counter
from collections.abc import Iterable, Sequence


def inert(text: str) -> str:
    """Spell out each character that a terminal would obey or hide: escapes, line breaks, changes of direction."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


def graphviz_label(*lines: str) -> str:
    """Return a label that Graphviz shows as it is, and does not read as markup, entities or escapes."""
    marks = str.maketrans({"\\": "\\\\", "&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;"})
    return "\n".join(inert(line).translate(marks) for line in lines)


def distinct(wishes: Sequence[str], taken: Iterable[str] = ()) -> list[str]:
    """Return the names, with a number after each one that is taken or repeated."""
    used, names, numbers = set(taken), [], Counter[str]()
    for wish in wishes:
        name = wish
        while not name or name in used:
            numbers[wish] += 1
            name = f"{wish}_{numbers[wish]}"
        used.add(name)
        names.append(name)
    return names
