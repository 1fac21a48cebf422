"""The likelihood of Hawkes processes with exponential kernels."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from relight._core.ops.operator import op
from relight._core.types.dtypes import int32
from relight._core.types.specs import Slot, same_dtype, same_shape
from relight._ops.internal.derived import derive_gradient
from relight._ops.nn.common import check_float
from relight._ops.tensor.lookup import check_range


def _hawkes_shape(inputs: list[Slot], outs: list[Slot]) -> None:
    lda, alpha, beta, state, lags, marks, valid_length, max_time = inputs
    lda.has_ndim(2)
    lags.has_ndim(2)
    same_shape(lda, state, outs[1])
    same_shape(lags, marks)
    for slot in alpha, beta:
        slot.has_shape(lda.shape[1:])
    for slot in valid_length, max_time, outs[0]:
        slot.has_shape(lda.shape[:1])
    max_time.has_shape(lags.shape[:1])


def _hawkes_dtype(inputs: list[Slot], marks: Slot, outs: list[Slot]) -> None:
    same_dtype(*(slot for slot in inputs if slot is not marks), *outs)
    marks.has_dtype(marks.facts.dtype or int32)
    check_float(inputs[0])


def _memory_of_earlier_events(decays: Tensor) -> Tensor:
    """Solve `memory[j] = decays[j] * (memory[j - 1] + 1)` along axis 1, doubling the reach with each step."""
    memory, reach = decays, 1
    while reach < decays.shape[1]:
        memory = memory + decays * pad(memory[:, :-reach], (reach, 0))
        decays = decays * pad(decays[:, :-reach], (reach, 0))
        reach *= 2
    return memory


@op(
    "_contrib_hawkesll",
    shape=_hawkes_shape,
    dtype=_hawkes_dtype,
    outputs=("output", "out_state"),
    no_gradient=("marks", "valid_length"),
    fresh=True,
)
def hawkes_log_likelihood(
    lda: Tensor,
    alpha: Tensor,
    beta: Tensor,
    state: Tensor,
    lags: Tensor,
    marks: Tensor,
    valid_length: Tensor,
    max_time: Tensor,
) -> list[Tensor]:
    """Return the log-likelihood of N sequences of events under K independent processes, and their last state.

    Process `k` has the intensity `lda[n, k] + alpha[k] * beta[k] * s(t)`. Its memory `s` starts at `state[n, k]`,
    decays at the rate `beta[k]`, and rises by 1 at each of its events. `lags` are the times between events and
    `marks` name their processes; both are (N, T). Sequence `n` has `valid_length[n]` events up to `max_time[n]`.
    """
    dtype, count = lda.dtype, len(alpha)
    # Times are long sums, and what matters is their differences.
    lda, alpha, beta, state, lags, end = (each.double() for each in (lda, alpha, beta, state, lags, max_time[:, None]))
    valid = torch.arange(lags.shape[1], device=lags.device) < valid_length[:, None].double()
    check_range(marks[valid], 0, count - 1, "mark", f"{count} processes")

    # Sorting puts each process's events side by side, still in order of time, and the padding last.
    marks, order = marks.long().where(valid, count).sort(dim=1, stable=True)
    times = lags.where(valid, 0).cumsum(1).gather(1, order)
    follows = valid & (marks.diff(dim=1, prepend=torch.full_like(marks[:, :1], -1)) == 0)
    marks = marks.where(valid, 0)

    rates, gaps = beta[marks], times.diff(dim=1, prepend=times[:, :1]).where(follows, 0)
    memory = (
        _memory_of_earlier_events((-rates * gaps).exp() * follows) + state.gather(1, marks) * (-rates * times).exp()
    )
    intensities = lda.gather(1, marks) + alpha[marks] * rates * memory

    remains = (-rates * (end - times).where(valid, 0)).exp() * valid
    last_state = (state * (-beta * end).exp()).scatter_add(1, marks, remains)
    # The integral of `beta * s` is all that the memory ever gained, less what it still holds.
    expected_events = lda * end + alpha * (state.scatter_add(1, marks, valid.double()) - last_state)
    log_likelihood = intensities.where(valid, 1).log().sum(1) - expected_events.sum(1)
    return [log_likelihood.to(dtype), last_state.to(dtype)]


derive_gradient(hawkes_log_likelihood, "lda", "alpha", "beta", "state", "lags", "max_time")
