"""The passes, in the order in which they run. Each is a pure function from a typed graph to another."""

from collections.abc import Callable
from enum import Flag, auto
from functools import partial

from relight._compiler.passes.attention import join_attention
from relight._compiler.passes.chains import join_layers
from relight._compiler.passes.channels import pick_channels
from relight._compiler.passes.constants import fold_constants
from relight._compiler.passes.formulas import find_formulas
from relight._compiler.passes.fusion import absorb_relu_backward, join_parts_once
from relight._compiler.passes.heads import absorb_heads
from relight._compiler.passes.integers import prepare_integer_layers, widen_for_each_reader
from relight._compiler.passes.layers import prepare_layers, use_channels_last
from relight._compiler.passes.lower import lower
from relight._compiler.passes.order import snapshot_state
from relight._compiler.passes.patterns import keep_inverses, pick_likelihoods
from relight._compiler.passes.precision import widen_bfloat16
from relight._compiler.passes.recurrent import split_rnns
from relight._compiler.passes.regions import fuse_elementwise
from relight._compiler.passes.simplify import merge_duplicates, simplify
from relight._compiler.passes.statistics import gather_statistics
from relight._compiler.passes.unrolling import roll_up
from relight._core.state.modes import Mode
from relight._graph.graph import Graph


class Stage(Flag):
    """What a graph is for."""

    #: No gradient will be wanted, so it goes through all its passes at once.
    INFERENCE = auto()
    #: It is about to be differentiated, so all that a pass makes of it must have a gradient.
    TRAINING = auto()
    #: The two halves that differentiation has made of such a graph.
    FORWARD = auto()
    BACKWARD = auto()


_WRITTEN = Stage.INFERENCE | Stage.TRAINING
_FINAL = Stage.INFERENCE | Stage.FORWARD | Stage.BACKWARD

#: Each pass, the stages that it is for, and the switches of the mode that must be on.
PASSES: list[tuple[Callable[[Graph], Graph], Stage, tuple[str, ...]]] = [
    (snapshot_state, _WRITTEN, ()),
    (lower, _WRITTEN | Stage.BACKWARD, ("tuned",)),
    (widen_bfloat16, Stage.INFERENCE, ("tuned",)),
    (partial(widen_bfloat16, for_gradient=True), Stage.TRAINING, ("tuned",)),
    (simplify, Stage.INFERENCE | Stage.BACKWARD, ("tuned",)),
    (partial(simplify, for_gradient=True), Stage.TRAINING, ("tuned",)),
    (merge_duplicates, _WRITTEN | Stage.BACKWARD, ("merging",)),
    (roll_up, _WRITTEN, ("tuned",)),
    (fold_constants, _WRITTEN, ("tuned",)),
    (find_formulas, _WRITTEN, ("tuned",)),
    (keep_inverses, _WRITTEN, ("tuned",)),
    (pick_likelihoods, _WRITTEN, ("tuned",)),
    (join_attention, Stage.INFERENCE, ("tuned",)),
    (absorb_heads, Stage.INFERENCE, ("tuned",)),
    (split_rnns, Stage.INFERENCE, ("tuned",)),
    (prepare_layers, Stage.INFERENCE, ("tuned",)),
    (prepare_integer_layers, Stage.INFERENCE, ("tuned",)),
    (widen_for_each_reader, Stage.INFERENCE, ("tuned",)),
    (pick_channels, Stage.INFERENCE, ("tuned", "joining")),
    (use_channels_last, _WRITTEN, ("tuned",)),
    (join_parts_once, Stage.BACKWARD, ("tuned",)),
    (absorb_relu_backward, Stage.BACKWARD, ("tuned",)),
    (fuse_elementwise, _FINAL, ("tuned",)),
    (join_layers, Stage.INFERENCE, ("tuned", "joining")),
    (gather_statistics, Stage.INFERENCE | Stage.FORWARD, ("tuned",)),
]


def run_passes(graph: Graph, stage: Stage, mode: Mode) -> Graph:
    """Return the graph after all the passes of a stage."""
    for function, stages, switches in PASSES:
        if stage in stages and all(getattr(mode, switch) for switch in switches):
            graph = function(graph)
    return graph
