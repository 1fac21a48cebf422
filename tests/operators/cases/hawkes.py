import numpy as np

from tests.operators.table import FLOATS, Case, Refusal, constant, exactly, index, positive, uniform

PARAMETERS = positive(3, 2), uniform(2, low=0.1, high=0.9), positive(2)
LAGS, END = uniform(3, 6, low=0.1, high=1), exactly([6, 7, 8])
MARKS = [[0, 1, 1, 0, 1, 1], [1, 1, 1, 0, 0, 0], [0, 0, 0, 0, 0, 0]]
PADDED = [[0, 1, 1, 0, 1, 1], [1, 1, -1, 9, 9, 9], [9, 9, 9, 9, 9, 9]]


def from_the_definition(lda, alpha, beta, state, lags, marks, lengths, ends):
    likelihoods, states = np.zeros(len(lda)), np.zeros(lda.shape)
    for n, k in np.ndindex(lda.shape):
        length = int(lengths[n])
        times = lags[n].cumsum()[:length][marks[n, :length] == k]

        def memory(now, n=n, k=k, times=times):
            return state[n, k] * np.exp(-beta[k] * now) + np.exp(-beta[k] * (now - times[times < now])).sum()

        states[n, k] = memory(ends[n])
        likelihoods[n] += sum(np.log(lda[n, k] + alpha[k] * beta[k] * memory(time)) for time in times)
        likelihoods[n] -= lda[n, k] * ends[n] + alpha[k] * (state[n, k] + len(times) - states[n, k])
    return [likelihoods, states]


def case(kind, label, marks, lengths, **settings):
    inputs = *PARAMETERS, positive(3, 2), LAGS, index(marks, "int32"), constant(lengths), END
    return kind("_contrib_hawkesll", label, *inputs, **settings)


# MXNet has gradients only for the first output, and only for the three parameters.
CASES = [
    case(Case, "ragged", MARKS, [6, 4, 1], dtypes=FLOATS, mxnet_gradient=False),
    case(Case, "padding is never read", PADDED, [6, 2, 0], dtypes=FLOATS, reference=from_the_definition),
]
REFUSED = [case(Refusal, "no such process", PADDED, [6, 3, 0], says="mark -1 is out of bounds for 2 processes")]
