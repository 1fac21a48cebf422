"""Checkpoints: `prefix-symbol.json`, and a `prefix-0007.params` for each epoch. `mx.model` exports these."""

import logging
import os
from collections.abc import Mapping

from mxnet import ndarray as nd
from mxnet import symbol as sym
from mxnet.context import cpu
from mxnet.ndarray import NDArray
from mxnet.symbol import Symbol
from relight._engine import FormatError
from relight._engine.formats import Path, saving_together

Params = dict[str, NDArray]


class _NotParameters(FormatError, ValueError):  # noqa: N818
    """A sound file of arrays whose names do not say what the arrays are."""


def save_checkpoint(
    prefix: Path,
    epoch: int,
    symbol: Symbol | None,
    arg_params: Mapping[str, NDArray],
    aux_params: Mapping[str, NDArray],
    remove_amp_cast: bool = True,
) -> None:
    """Save a symbol and its parameters as a checkpoint.

    Args:
        prefix: The start of the file names: `PREFIX-symbol.json` and, for epoch 7, `PREFIX-0007.params`.
        epoch: The number in the name of the parameter file.
        symbol: The network. With `None`, only the parameters are saved.
        arg_params: The weights, by name.
        aux_params: The auxiliary states, such as running means, by name.
        remove_amp_cast: Whether to leave out the casts that automatic mixed precision inserted.

    Example:
        >>> import mxnet as mx
        >>> net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=4, name="fc")
        >>> mx.model.save_checkpoint("model", 7, net, {"fc_bias": mx.nd.zeros(4)}, {})
        >>> list(mx.nd.load("model-0007.params"))
        ['arg:fc_bias']
    """
    with saving_together():
        if symbol is not None:
            symbol.save(f"{prefix}-symbol.json", remove_amp_cast=remove_amp_cast)
        write_params(epoch_file(prefix, epoch), arg_params, aux_params)
    logging.info('Saved checkpoint to "%s"', epoch_file(prefix, epoch))


def load_checkpoint(prefix: Path, epoch: int) -> tuple[Symbol, Params, Params]:
    """Load a checkpoint that `save_checkpoint`, a module or `HybridBlock.export` wrote.

    Args:
        prefix: The start of the file names: `PREFIX-symbol.json` and, for epoch 7, `PREFIX-0007.params`.
        epoch: The number in the name of the parameter file.

    Returns:
        `(symbol, arg_params, aux_params)`: the network, and dicts of its weights and of its auxiliary states.

    Example:
        >>> import mxnet as mx
        >>> net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=4, name="fc")
        >>> mx.model.save_checkpoint("model", 7, net, {"fc_bias": mx.nd.zeros(4)}, {})
        >>> symbol, arg_params, aux_params = mx.model.load_checkpoint("model", 7)
        >>> symbol, list(arg_params), aux_params
        (<Symbol fc>, ['fc_bias'], {})
    """
    return sym.load(f"{prefix}-symbol.json"), *load_params(prefix, epoch)


def load_params(prefix: Path, epoch: int) -> tuple[Params, Params]:
    """Return an epoch's arguments and auxiliary states."""
    path = epoch_file(prefix, epoch)
    arguments, states = read_params(path, skip_other_kinds=True)
    if not arguments and not states:
        logging.warning("Params file '%s' is empty", path)
    return arguments, states


def epoch_file(prefix: Path, epoch: int, extension: str = "params") -> str:
    """Return the name of one of an epoch's files."""
    return f"{prefix}-{int(epoch):04d}.{extension}"


def write_params(path: Path, arguments: Mapping[str, NDArray], states: Mapping[str, NDArray]) -> None:
    """Save arrays under names that say which kind each is. They will load on a machine without a GPU."""
    kinds = {"arg": arguments, "aux": states}
    nd.save(path, {f"{kind}:{name}": a.as_in_context(cpu()) for kind in kinds for name, a in kinds[kind].items()})


def read_params(path: Path, skip_other_kinds: bool = False) -> tuple[Params, Params]:
    """Return the arguments and the auxiliary states in a file."""
    arrays = nd.load(path) or {}
    if not isinstance(arrays, dict):
        raise _NotParameters(f"the arrays in {os.fspath(path)!r} have no names, so they are not a model's parameters.")
    kinds: dict[str, Params] = {"arg": {}, "aux": {}}
    for key, array in arrays.items():
        kind, colon, name = key.partition(":")
        if colon and kind in kinds:
            kinds[kind][name] = array
        elif not (colon and skip_other_kinds):
            raise _NotParameters(
                f"{os.fspath(path)!r} holds {key!r}, but a checkpoint's names start with 'arg:' or 'aux:'. "
                "From Gluon, make one with export, not save_parameters."
            )
    return kinds["arg"], kinds["aux"]
