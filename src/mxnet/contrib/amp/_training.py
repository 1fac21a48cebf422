"""Switching mixed precision on for a whole program, and scaling its losses."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from mxnet import _calls, autograd
from mxnet._many_arrays import scale_all
from mxnet.contrib.amp._lookup import Conditions, list_loss_output_functions
from mxnet.contrib.amp._policy import Policy, operators_named
from mxnet.contrib.amp.loss_scaler import LossScaler
from mxnet.gluon.trainer import Trainer
from relight._engine import Array, Call, Node


class _Session:
    """What `init` sets up. Loss layers cannot know their trainer, so they follow the first one's scale."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.first_scaler: LossScaler | None = None
        self._losses = operators_named(list_loss_output_functions(policy.dtype))

    def invoke(self, call: Call, inputs: Sequence[Array], out: Sequence[Array] | None = None) -> list[Array]:
        if self.first_scaler and self._ignores_output_gradient(call):
            call = call.op.bind(**call.attrs | {"grad_scale": call.attrs["grad_scale"] * self.first_scaler.loss_scale})
        return self.policy.invoke(call, inputs, out)

    def adopt(self, node: Node) -> Node:
        if node.call and self._ignores_output_gradient(node.call):
            logging.warning("AMP: in a symbol or a hybridized block, %s misses the loss scale.", node.call.op.name)
        return self.policy.adopt(node)

    def _ignores_output_gradient(self, call: Call) -> bool:
        return call.op.name in self._losses and not call.attrs.get("out_grad")


_session: _Session | None = None


def init(
    target_dtype: Any = "float16",
    target_precision_ops: list[str] | None = None,
    conditional_fp32_ops: Conditions | None = None,
    fp32_ops: list[str] | None = None,
) -> None:
    """Cast the inputs of every later call on arrays or symbols, in all threads. Call it before making a model.

    The lists replace `list_lp16_ops`, `list_conditional_fp32_ops` and `list_fp32_ops`. Only the first call counts.
    """
    global _session
    policy = Policy(target_dtype, target_precision_ops, fp32_ops, conditional_fp32_ops)
    if _session is None:
        _session = _Session(policy)
        _calls.invoke, _calls.adopt = _session.invoke, _session.adopt
    elif vars(policy) != vars(_session.policy):
        logging.warning("AMP is already on, for %s, so these other settings have no effect.", _session.policy.dtype)


def init_trainer(optimizer_or_trainer: Trainer) -> None:
    """Give a trainer a loss scaler. From then on it skips each step in which a gradient is not finite."""
    if _session is None:
        raise AssertionError("call amp.init() before amp.init_trainer().")
    trainer = _checked(optimizer_or_trainer)
    if trainer._amp_loss_scaler is None:
        trainer._amp_loss_scaler, trainer._amp_original_scale = LossScaler(), trainer._scale
        _session.first_scaler = _session.first_scaler or trainer._amp_loss_scaler


@contextmanager
def scale_loss(loss: Any, optimizer_or_trainer: Trainer) -> Iterator[Any]:
    """Yield the loss, or a list of them, times the loss scale. The trainer's next step divides by it again."""
    trainer = _checked(optimizer_or_trainer)
    if trainer._amp_loss_scaler is None:
        raise AssertionError("call amp.init_trainer(trainer) before amp.scale_loss().")
    scale = trainer._amp_loss_scaler.loss_scale
    trainer._scale = trainer._amp_original_scale / scale
    yield [each * scale for each in loss] if isinstance(loss, list | tuple) else loss * scale


def unscale(optimizer_or_trainer: Trainer) -> None:
    """Take the loss scale out of the gradients now, for instance to clip them. It applies `rescale_grad` too."""
    trainer = _checked(optimizer_or_trainer)
    with autograd.pause():
        scale_all([grad for param in trainer._indices() for grad in param._grad or ()], trainer._scale)
    trainer._scale = 1.0


def _checked(trainer: Any) -> Trainer:
    if not isinstance(trainer, Trainer):
        raise TypeError(f"loss scaling needs a gluon.Trainer, not a {type(trainer).__name__}.")
    return trainer
