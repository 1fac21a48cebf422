"""Stand-ins for what Relight leaves out. Programs import these names on paths that never use them."""

from collections.abc import Callable
from typing import Any, NoReturn

from mxnet._naming import named
from relight._engine import refuse


def stand_ins(module: str, names: str, reason: str) -> dict[str, Callable[..., NoReturn]]:
    """Return, for each of the names, a function that raises an error which gives the reason."""

    def stand_in(name: str) -> Callable[..., NoReturn]:
        def function(*args: Any, **kwargs: Any) -> NoReturn:
            refuse(f"{module}.{name}", reason)

        function.refusal = reason  # type: ignore[attr-defined]  # For `relight check`.
        return named(function, module, name, reason)

    return {name: stand_in(name) for name in names.split()}
