"""The passes that treat a GPU specially do their job, and hold back where that would be wrong."""

import pytest

from mxnet import sym
from relight._compiler.passes import layers
from relight._compiler.passes.patterns import keep_inverses
from relight._compiler.passes.statistics import gather_statistics
from relight._core.types.devices import CPU, Device
from tests.engine.test_compiler import operators
from tests.engine.test_fusing_passes import NORM, X, retyped

GPU = Device("gpu")


def test_a_layer_norm_keeps_its_inverse_only_on_a_gpu_and_if_its_deviation_is_not_an_output():
    def found(device, **attrs):
        return operators(keep_inverses(retyped(sym.LayerNorm(X, **attrs), device=device, x=(2, 3))))

    assert found(GPU) == ["_layer_norm"]
    assert found(CPU) == found(GPU, output_mean_var=True) == ["LayerNorm"]


def test_statistics_are_updated_together_unless_something_else_reads_them():
    def found(graph, device=GPU):
        return operators(gather_statistics(retyped(graph, device=device, training=True, x=(2, 3))))

    apart, shared = sym.BatchNorm(sym.BatchNorm(X)), sym.BatchNorm(sym.BatchNorm(X, *NORM), *NORM)
    assert found(apart) == ["_normalize_by_batch"] * 2 + ["_update_moving_statistics"]
    assert found(sym.BatchNorm(sym.BatchNorm(X), momentum=0.5)).count("_update_moving_statistics") == 2
    assert found(shared) == found(apart, CPU) == ["BatchNorm"] * 2


@pytest.mark.parametrize("is_faster", [False, True])
def test_channels_go_last_only_if_cudnn_prefers_that(monkeypatch, is_faster):
    monkeypatch.setattr(layers, "prefers_channels_last", lambda dtype: is_faster)
    graph = retyped(sym.Convolution(X, kernel=(1, 1), num_filter=3), device=GPU, x=(1, 3, 3, 3))
    assert operators(layers.use_channels_last(graph)) == ["_channels_last"] * is_faster + ["Convolution"]
