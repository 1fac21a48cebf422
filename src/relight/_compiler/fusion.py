"""Placeholder."""

from relight._graph.graph import Graph


def fuse_layers(graph: Graph) -> Graph:
    return graph


def use_channels_last(graph: Graph) -> Graph:
    return graph
