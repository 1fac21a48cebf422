"""mxboard writes each kind of summary."""

import struct

import numpy as np

import mxnet as mx


def test_every_kind_of_summary(tmp_path):
    from mxboard import SummaryWriter
    from mxboard.proto.event_pb2 import Event

    with SummaryWriter(str(tmp_path), verbose=False) as writer:
        writer.add_scalar("loss", 0.5, 1)
        writer.add_histogram("weights", mx.nd.arange(9), 1, bins=3)
        writer.add_image("image", mx.nd.ones((2, 3, 4, 4)), 1)
        writer.add_text("text", "words", 1)
        writer.add_audio("audio", mx.nd.zeros(8), global_step=1)
        writer.add_pr_curve("curve", np.array([0, 1]), np.array([0.2, 0.7]), 5, 1)
        writer.add_embedding("embedding", mx.nd.eye(2), labels=["a", "b"], global_step=1)
        writer.add_graph(mx.sym.relu(mx.sym.var("data"), name="layer"))
    data, events = next(tmp_path.glob("events*")).read_bytes(), []
    while data:
        (size,) = struct.unpack_from("<Q", data)
        events.append(Event.FromString(data[12 : 12 + size]))
        data = data[16 + size :]
    values = {value.tag or value.node_name: value for event in events for value in event.summary.value}
    assert values.keys() == {"loss", "weights", "image", "text", "audio", "curve"}
    assert values["loss"].simple_value == 0.5 and values["weights"].histo.sum == 36
    assert any(b"layer" in event.graph_def for event in events) and list(tmp_path.rglob("tensors.tsv"))
