from functools import partial

import numpy as np

from tests.operators.table import FLOATS, Case, Refusal, index, uniform

GATES = {"rnn_relu": 1, "rnn_tanh": 1, "gru": 3, "lstm": 4}
STEPS, BATCH, FEATURES, SIZE = 4, 3, 2, 3


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def unrolled(data, packed, *states, mode, num_layers, bidirectional=False, projection_size=None, **attrs):
    """One sequence and one step at a time, for what MXNet has only on cuDNN."""
    *states, lengths = states if attrs.get("use_sequence_length") else (*states, [STEPS] * BATCH)
    states, rows, width = [each.copy() for each in states], GATES[mode] * SIZE, projection_size or SIZE
    values, biases = iter(packed), packed[-2 * rows * len(states[0]) :].reshape(-1, 2, rows)

    def take(*shape):
        return np.fromiter(values, float, np.prod(shape)).reshape(shape)

    for layer in range(num_layers):
        output = np.zeros((STEPS, BATCH, 1 + bidirectional, width))
        for side in range(1 + bidirectional):
            at = layer * (1 + bidirectional) + side
            i2h, h2h = take(rows, data.shape[2]), take(rows, width)
            projection = take(width, SIZE) if projection_size else np.eye(SIZE)
            for n, length in enumerate(lengths):
                for t in range(int(length))[:: -1 if side else 1]:
                    h = states[0][at, n]
                    x, y = (v.reshape(-1, SIZE) for v in (i2h @ data[t, n] + biases[at, 0], h2h @ h + biases[at, 1]))
                    gates = sigmoid(x + y)
                    if mode == "lstm":
                        cell = gates[1] * states[1][at, n] + gates[0] * np.tanh(x[2] + y[2])
                        bounds = attrs.get("lstm_state_clip_min", -np.inf), attrs.get("lstm_state_clip_max", np.inf)
                        states[1][at, n] = np.clip(cell, *bounds)
                        h = projection @ (gates[3] * np.tanh(states[1][at, n]))
                    elif mode == "gru":
                        h = gates[1] * h + (1 - gates[1]) * np.tanh(x[2] + gates[0] * y[2])
                    else:
                        h = np.maximum(x[0] + y[0], 0) if mode == "rnn_relu" else np.tanh(x[0] + y[0])
                    states[0][at, n] = output[t, n, side] = h
        data = output.reshape(STEPS, BATCH, -1)
    return [data, *states]


def network(label, mode, *, layers=1, lengths=None, row=Case, own=False, **more):
    sides, width = 1 + more.get("bidirectional", False), more.get("projection_size") or SIZE
    count = sides * GATES[mode] * SIZE * (FEATURES + (layers - 1) * sides * width + layers * (width + 2))
    count += sides * layers * SIZE * more.get("projection_size", 0)
    inputs = [uniform(STEPS, BATCH, FEATURES), uniform(count, low=-1, high=1), uniform(sides * layers, BATCH, width)]
    inputs += [uniform(sides * layers, BATCH, SIZE)] * (mode == "lstm") + [lengths] * bool(lengths)
    more = {"mode": mode, "num_layers": layers, "state_size": SIZE, "state_outputs": True, **more}
    more |= {"use_sequence_length": True} if lengths else {}
    more |= {"reference": partial(unrolled, **more)} if own else {}
    return row("RNN", f"{mode}, {label}", *inputs, **({"dtypes": FLOATS} if row is Case else {}), **more)


def ctc(label, labels, *lengths, row=Case, **more):
    more |= {"dtypes": FLOATS} if row is Case else {}
    return row("CTCLoss", label, uniform(5, 3, 4), labels, *lengths, **more)


CASES = [
    *[network("two layers both ways", mode, layers=2, bidirectional=True) for mode in GATES],
    network("no states out", "lstm", state_outputs=False),
    network("no dropout in prediction", "gru", layers=2, p=0.5, training=False, own=True),
    network("dropout", "lstm", layers=3, p=0.4, random=True),
    *[
        network("padded", mode, layers=2, bidirectional=True, lengths=index([2, 4, 0], dtype), own=True)
        for mode, dtype in [("lstm", "int32"), ("gru", "float32"), ("rnn_relu", "int64")]
    ],
    network("projected", "lstm", layers=2, bidirectional=True, projection_size=2, mxnet_gradient=False, training=False),
    network("clipped", "lstm", lstm_state_clip_min=-0.3, lstm_state_clip_max=0.6, own=True),
    ctc("padded with zeros", index([[1, 2, 2], [3, 0, 1], [0, 0, 0]])),
    ctc("blank last", index([[0, 2, -1], [1, 1, 0], [2, -1, -1]], "int32"), blank_label="last"),
    ctc("label lengths", index([[1, 2, 9], [3, 1, 1], [2, 2, 2]]), index([2, 3, 1]), use_label_lengths=True),
    ctc(
        "both lengths",
        index([[1, 2], [3, 3], [2, 1]]),
        index([2, 5, 4]),
        index([2, 2, 1]),
        use_data_lengths=True,
        use_label_lengths=True,
    ),
    ctc("too few steps", index([[1, 1, 1, 1], [3, 2, 0, 0], [1, 2, 3, 1]]), mxnet_gradient=False),
]

REFUSED = [
    network("projected", "gru", projection_size=2, row=Refusal, says="need mode 'lstm'"),
    network("one bound", "lstm", lstm_state_clip_min=0, row=Refusal, says="must be given together"),
    network("crossed bounds", "lstm", lstm_state_clip_min=1, lstm_state_clip_max=0, row=Refusal, says="is above"),
    network("rate", "gru", p=1.5, row=Refusal, says="between 0 and 1"),
    network("no layers", "gru", num_layers=0, row=Refusal, says="num_layers must be at least 1"),
    network("other size", "gru", state_size=4, row=Refusal, says="parameters has shape"),
    network("long sequence", "lstm", lengths=index([1, 5, 2]), row=Refusal, says="sequence_length 5 is out of bounds"),
    network("integers", "gru", dtype_of_inputs="int32", row=Refusal, says="must be floating-point"),
    ctc("unknown label", index([[1], [4], [2]]), row=Refusal, says="label 4 is out of bounds"),
    ctc("other batch", index([[1], [2]]), row=Refusal, says="label has shape"),
    ctc("long", index([[1]] * 3), index([1, 6, 1]), use_data_lengths=True, row=Refusal, says="data_lengths 6"),
]
