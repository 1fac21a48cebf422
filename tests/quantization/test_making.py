"""mx.contrib.quantization."""

import numpy as np
import pytest

import mxnet as mx
from mxnet import gluon, nd, sym
from mxnet.contrib import quantization
from relight._quantization.histograms import Histogram
from tests.quantization import networks
from tests.quantization.networks import IMAGES, error, predict

SETTINGS = {
    "fused": {},
    "not calibrated": {"calib_mode": "none"},
    "all of it, by row": {"quantize_mode": "full", "quantize_granularity": "channel-wise", "quantized_dtype": "int8"},
    "not fused": {"function": "quantize_model", "quantize_mode": "full"},
}


@pytest.mark.parametrize("name", networks.NETWORKS)
@pytest.mark.parametrize("settings", SETTINGS)
def test_a_saved_model_is_close_to_the_original(name, settings, tmp_path):
    mx.model.save_checkpoint(f"{tmp_path}/m", 0, *networks.quantized(name, **SETTINGS[settings]))
    block = gluon.SymbolBlock.imports(f"{tmp_path}/m-symbol.json", "data", f"{tmp_path}/m-0000.params")
    assert 1e-3 < error(block(nd.array(IMAGES)).asnumpy(), predict(*networks.model(name))) < 0.05


def test_what_is_excluded_stays_in_float32():
    def layers(**options):
        return {name for name in networks.quantized("branches", **options)[0].attr_dict() if "quantized_" in name}

    everything = layers()
    assert everything - layers(excluded_sym_names=["stem_norm"]) == {
        "quantized_sg_mkldnn_conv_bn_act_0",
        "quantized_halved",  # It no longer lies between quantised layers.
    }
    assert everything - layers(excluded_op_names=["Pooling"]) == {"quantized_halved", "quantized_mean"}
    assert "quantized_halved" in layers(excluded_sym_names=["stem_norm"], quantize_mode="full")


def test_entropy_calibration_clips_an_outlier():
    net = sym.FullyConnected(sym.var("data"), num_hidden=2, no_bias=True, name="dense")
    data = np.random.RandomState(0).randn(200, 100).astype("float32")
    data[150, 0] = 60
    small, *_, collector = quantization.quantize_graph(net, {"dense_weight": nd.ones((2, 100))}, {})
    assert collector.include_layer == ["data", "dense_output"]
    collector.num_bins = 1001
    for batch in data[:100], data[100:]:
        collector.collect(b"data", nd.array(batch))
    small, *_ = quantization.calib_graph(small, {"dense_weight": nd.ones((2, 100))}, {}, collector, logger=None)
    assert 3 < float(small.attr_dict()["data_quantize"]["max_calib_range"]) < 30


def test_a_histogram_keeps_its_counts_as_its_range_grows():
    parts = [np.zeros(7), np.linspace(-1, 1, 1000), np.linspace(0, 5, 1000), np.ones(3)]
    histogram = None
    for part in parts:
        histogram = Histogram.of("x", nd.array(part).handle, histogram, bins=101)
    whole, _ = np.histogram(np.concatenate(parts), 101, (-5, 5))
    assert (histogram.low, histogram.high, histogram.counts.sum()) == (-1, 5, 2010)
    np.testing.assert_allclose(histogram.counts, whole, atol=2)


class TwoInputs(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        with self.name_scope():
            self.conv, self.norm, self.dense = gluon.nn.Conv2D(4, 3), gluon.nn.BatchNorm(), gluon.nn.Dense(3)

    def hybrid_forward(self, F, image, offset):
        features = self.norm(self.conv(image))
        return self.dense(features) + offset, features


def test_a_block_is_calibrated_from_a_loader_with_labels():
    mx.random.seed(0)
    net = TwoInputs()
    net.initialize()
    images = IMAGES * np.float32([1, 1, 1, 1, 3, 3]).reshape(6, 1, 1, 1)  # The short last batch has the extremes.
    offsets = np.ones((6, 3), "float32")
    loader = gluon.data.DataLoader(gluon.data.ArrayDataset(images, offsets, np.zeros(6)), batch_size=4)
    small = quantization.quantize_net(net, calib_data=loader, calib_mode="naive", exclude_layers_match=["dense"])
    given = nd.array(images), nd.array(offsets)
    for found, expected in zip(small(*given), net(*given), strict=True):
        assert 0 < error(found.asnumpy(), expected.asnumpy()) < 0.03
    assert {param.dtype for param in small.collect_params().values()} == {np.float32}
    shapes = [mx.io.DataDesc("data0", images.shape), mx.io.DataDesc("data1", offsets.shape)]
    uncalibrated = quantization.quantize_net_v2(net, data_shapes=shapes)
    assert np.int8 in {np.dtype(param.dtype).type for param in uncalibrated.collect_params().values()}
    assert error(uncalibrated(*given)[0].asnumpy(), net(*given)[0].asnumpy()) < 0.03


def test_a_users_collector_sets_the_ranges():
    class Fixed:
        def __init__(self):
            self.min_max_dict = {}

        def collect(self, name, array):
            self.min_max_dict[name.decode()] = -8, 8

    net = gluon.nn.Dense(3)
    net.initialize()
    batches = mx.io.NDArrayIter(IMAGES, batch_size=3)
    small = quantization.quantize_net_v2(net, calib_data=batches, calib_mode="customize", LayerOutputCollector=Fixed())
    assert small(sym.var("data")).attr_dict()["data_quantize"]["max_calib_range"] == "8.0"


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"calib_mode": "kl"}, "calib_mode must be one of"),
        ({"quantized_dtype": "int4"}, "quantized_dtype must be one of"),
        ({"quantize_mode": "all"}, "quantize_mode must be one of"),
        ({"excluded_sym_names": "stem"}, "must be a list of names"),
        ({"ctx": [mx.cpu()]}, "must be one context"),
    ],
)
def test_a_wrong_argument_is_named(options, says):
    with pytest.raises(ValueError, match=says):
        networks.quantized("branches", **options)


def test_bad_calibration_data_is_named():
    def calibrated(batches, **options):
        model = networks.model("preactivated")
        return quantization.quantize_model(*model, label_names=None, calib_mode="naive", calib_data=batches, **options)

    with pytest.raises(ValueError, match="needs a DataIter"):
        calibrated(None)
    with pytest.raises(mx.MXNetError, match="cannot calibrate 'data', because it has values that are not finite"):
        calibrated(mx.io.NDArrayIter(IMAGES * np.nan))
    batches = mx.io.NDArrayIter(IMAGES, batch_size=6)
    with pytest.warns(UserWarning, match="negative values, which uint8 makes zeros"):
        calibrated(batches, quantized_dtype="uint8")
    with pytest.raises(ValueError, match="no batches"):
        calibrated(batches)
