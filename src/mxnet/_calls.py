"""What `mx.nd` and `mx.sym` do with a call that a user made. `mx.contrib.amp.init` replaces both.

Gradient rules and compiler passes do not come through here, so they are never cast.
"""

from collections.abc import Callable

from relight._engine import Array, Node, dispatch


def _unchanged(node: Node) -> Node:
    return node


#: Runs a call on arrays, as `dispatch.invoke` does.
invoke: Callable[..., list[Array]] = dispatch.invoke
#: Returns what a symbol holds for a node that was just made.
adopt: Callable[[Node], Node] = _unchanged
