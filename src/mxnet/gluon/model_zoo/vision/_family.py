"""What the families of networks share."""

from collections.abc import Callable
from typing import Any

from mxnet._naming import named
from mxnet.context import cpu
from mxnet.gluon import nn
from mxnet.gluon.block import HybridBlock
from mxnet.gluon.contrib.nn import HybridConcurrent
from mxnet.gluon.model_zoo.model_store import get_model_file
from mxnet.gluon.parameter._parameter import Contexts
from relight._engine.formats import Path

#: The function that builds each model, by the name that `get_model` and the weight files use.
BUILDERS: dict[str, Callable[..., Any]] = {}


class Classifier(HybridBlock):
    """A network in two parts, so that programs can keep `features` and replace `output`."""

    features: Any
    output: Any

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        """Return the score of each class, before any softmax."""
        return self.output(self.features(x))


def member(name: str, function_name: str, family: Callable[..., Any], *size: Any, **fixed: Any) -> Callable[..., Any]:
    """Enter one size of a family in the zoo, and return the function that builds it."""

    def build(**kwargs: Any) -> Any:
        return family(*size, **kwargs | fixed)

    doc = f"Return {name}. The keywords are those of `{family.__name__}`."
    BUILDERS[name] = named(build, family.__module__, function_name, doc)
    return build


def load_pretrained(net: HybridBlock, name: str, ctx: Contexts, root: Path | None) -> None:
    """Give a network the published weights of the model `name`."""
    net.load_parameters(get_model_file(name, root), ctx=cpu() if ctx is None else ctx)


def chain(*blocks: HybridBlock) -> Any:
    """Return blocks in sequence, in a container that adds nothing to their names."""
    container = nn.HybridSequential(prefix="")
    container.add(*blocks)
    return container


def branches(*blocks: HybridBlock) -> Any:
    """Return blocks side by side, with their channels joined, in a container that adds nothing to their names."""
    container = HybridConcurrent(axis=1, prefix="")
    container.add(*blocks)
    return container
