"""Joining, splitting and shuffling the channels of images as one kind of step, which a chain can hold."""

from array import array

from relight._compiler.passes.matching import calls
from relight._graph.graph import Entry, Graph, Node
from relight._kernels.conditions import has_native_floats_or_bytes
from relight._kernels.native.byte_pooling import pool_bytes
from relight._kernels.regions import is_conversion
from relight._ops.internal.casts import np_reshape
from relight._ops.internal.fused import Picks, prepared_layer, take_channels
from relight._ops.nn.pooling import pooling
from relight._ops.tensor.joining import concat, split
from relight._ops.tensor.layout import transpose
from relight._ops.tensor.slicing import slice_axis

#: For each channel of an image: the image that it comes from, and its number there.
_Origins = list[tuple[Entry, int]]


def pick_channels(graph: Graph) -> Graph:
    """Make each image that only rearranges channels straight from the layers that computed them.

    So a join of a join, or a part of a shuffle, copies once, and only if something else reads it.
    """
    if not any(calls(node, concat) or calls(node, split) or calls(node, transpose) for node in graph.nodes):
        return graph
    is_channels_last: set[Node] = set()
    origins: dict[Entry, _Origins] = {}

    def origins_of(entry: Entry) -> _Origins:
        return origins.get(entry) or [(entry, channel) for channel in range(entry.shape[1])]

    def pick(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        if not node.plan or node.specs[0].ndim != 4:
            return None
        shuffle = _shuffle(node)
        sources = [shuffle[0]] if shuffle else node.inputs
        operator, follows = node.plan.call.op, any(entry.node in is_channels_last for entry in sources)
        is_layer = operator is prepared_layer and node.plan.call.attrs["method"] != "dense"
        if is_layer or (
            follows and (operator.fusible or operator in (pooling, pool_bytes) or is_conversion(node.plan))
        ):
            is_channels_last.add(node)
        elif follows and (shuffle or _acts_on_channels(node)) and _are_fixed(node):
            is_channels_last.add(node)
            given = [inputs[0].node.inputs[0].node.inputs[0]] if shuffle else inputs
            channels = [origin for entry in given for origin in origins_of(entry)]
            parts = [[channels[at] for at in part] for part in _parts(node, len(channels), shuffle and shuffle[1])]
            results = [_taken(part, node.name) for part in parts]
            origins.update(zip(results, parts, strict=True))
            return results
        return None

    return graph.rewrite(pick)


def _acts_on_channels(node: Node) -> bool:
    if not (node.call and any(calls(node, each) for each in (concat, split, slice_axis))):
        return False
    return node.inputs[0].ndim == 4 and node.call.attrs["dim" if calls(node, concat) else "axis"] % 4 == 1


def _shuffle(node: Node) -> tuple[Entry, int] | None:
    """Return the image whose channels a node shuffles, and the number of groups, if that is what it does."""
    if not (calls(node, np_reshape) and calls(turned := node.inputs[0].node, transpose)):
        return None
    grouped = turned.inputs[0]
    if not (turned.call and calls(grouped.node, np_reshape)):
        return None
    image, axes = grouped.node.inputs[0], turned.call.attrs["axes"]
    if tuple(axes) != (0, 2, 1, *range(3, grouped.ndim)) or image.shape != node.specs[0].shape:
        return None
    batch, groups, members = grouped.shape[:3]
    return (image, groups) if type(groups) is int and image.shape[:2] == (batch, groups * members) else None


def _are_fixed(node: Node) -> bool:
    """Whether it is made of float32 or bytes, in channels whose number is the same for every shape of a template."""
    assert node.plan is not None
    images = [spec for spec in (*node.plan.inputs, *node.specs) if spec.ndim == 4]
    return has_native_floats_or_bytes(images) and all(type(spec.shape[1]) is int for spec in images)


def _parts(node: Node, count: int, groups: int | None) -> list[list[int]] | list[range]:
    """Return the channels that each output has, among the `count` of all the inputs."""
    assert node.call is not None
    if groups:
        return [[at % groups * (count // groups) + at // groups for at in range(count)]]
    first, width = node.call.attrs.get("begin", 0) % count, node.specs[0].shape[1]
    return [range(first + at * width, first + (at + 1) * width) for at in range(len(node.specs))]


def _taken(channels: _Origins, name: str) -> Entry:
    starts, count = dict.fromkeys([entry for entry, _ in channels], 0), 0
    for entry in starts:
        starts[entry], count = count, count + entry.shape[1]
    places = array("q", [starts[entry] + channel for entry, channel in channels])
    result: Entry = take_channels(*starts, picks=Picks(places.tobytes()))
    result.node.name = name
    return result
