"""Showing text that came from a file."""


def inert(text: str) -> str:
    """Spell out each character that a terminal would obey or hide: escapes, line breaks, changes of direction."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)
