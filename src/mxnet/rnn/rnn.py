"""Checkpoints that hold each gate's weights apart, so that fused and unfused cells can read each other's."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

from mxnet import model as _model
from mxnet import symbol as _symbol
from mxnet._recurrence import Result
from mxnet.base import _as_list
from mxnet.callback import _is_due
from mxnet.rnn._base import Arrays, BaseRNNCell
from mxnet.symbol import Symbol

__all__ = ["do_rnn_checkpoint", "load_rnn_checkpoint", "rnn_unroll", "save_rnn_checkpoint"]

_Cells = BaseRNNCell | Sequence[BaseRNNCell]


def rnn_unroll(
    cell: BaseRNNCell,
    length: int,
    inputs: Any = None,
    begin_state: Any = None,
    input_prefix: str = "",
    layout: str = "NTC",
) -> Result:
    """Deprecated: use `cell.unroll`. Without `inputs`, steps are variables named `{input_prefix}t0_data` onwards."""
    warnings.warn("rnn_unroll is deprecated. Use cell.unroll.", stacklevel=2)
    if inputs is None:
        inputs = [_symbol.var(f"{input_prefix}t{time}_data") for time in range(length)]
    return cell.unroll(length, inputs, begin_state, layout)


def save_rnn_checkpoint(
    cells: _Cells, prefix: str, epoch: int, symbol: Symbol, arg_params: Arrays, aux_params: Arrays
) -> None:
    """Save a checkpoint as `mx.model.save_checkpoint` does, with the cells' weights unpacked."""
    for cell in _as_list(cells):
        arg_params = cell.unpack_weights(arg_params)
    _model.save_checkpoint(prefix, epoch, symbol, arg_params, aux_params)


def load_rnn_checkpoint(cells: _Cells, prefix: str, epoch: int) -> tuple[Symbol, Arrays, Arrays]:
    """Return a checkpoint's symbol, its arguments with the weights packed for the cells, and its auxiliary states."""
    symbol, arg_params, aux_params = _model.load_checkpoint(prefix, epoch)
    for cell in _as_list(cells):
        arg_params = cell.pack_weights(arg_params)
    return symbol, arg_params, aux_params


def do_rnn_checkpoint(cells: _Cells, prefix: str, period: int = 1) -> Callable[..., None]:
    """Return an `epoch_end_callback` that calls `save_rnn_checkpoint` after every `period` epochs."""

    def save(iter_no: int, sym: Any = None, arg: Any = None, aux: Any = None) -> None:
        if _is_due(iter_no, period):
            save_rnn_checkpoint(cells, prefix, iter_no + 1, sym, arg, aux)

    return save
