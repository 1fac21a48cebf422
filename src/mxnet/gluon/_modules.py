"""Public homes for classes that are defined in private modules."""


def adopt(module: str, *classes: type) -> None:
    """Make classes name `module` as theirs, since pickles and saved models record it."""
    for cls in classes:
        cls.__module__ = module
