"""multi-model-server, with its own handler for images and with SageMaker's for MXNet. It listens on loopback only."""

import contextlib
import io
import itertools
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mxnet as mx
from mxnet import gluon, nd

pytestmark = pytest.mark.skipif(shutil.which("java") is None, reason="multi-model-server needs Java")

SHAPE = 1, 3, 8, 8
SETTINGS = """
inference_address=http://127.0.0.1:{}
management_address=http://127.0.0.1:{}
number_of_gpu=0
default_workers_per_model=1
decode_input_request=false
"""
# The legacy services are written for archives of version 0.4, and this is all that one of today's needs around them.
VISION_HANDLER = """
from mms.model_service.mxnet_vision_service import MXNetVisionService

FILES = {"Symbol": "model-symbol.json", "Parameters": "model-0000.params", "Signature": "signature.json"}
service = None


def handle(requests, context):
    global service
    if requests is None:
        service = MXNetVisionService("model", context.system_properties["model_dir"], {"Model": FILES})
        return None
    return service.inference([requests[0]["body"]])
"""
SAGEMAKER_HANDLER = "sagemaker_mxnet_serving_container.handler_service"
GLUON_SCRIPT = """
from mxnet import gluon


def model_fn(folder):
    return gluon.SymbolBlock.imports(f"{folder}/model-symbol.json", "data", f"{folder}/model-0000.params")
"""


def network(folder):
    """Export a classifier of images, and return it."""
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Conv2D(4, 3), gluon.nn.BatchNorm(), gluon.nn.Dense(6), gluon.nn.HybridLambda("softmax"))
    net.initialize(mx.init.Uniform(0.02))
    net.hybridize()
    net(nd.ones(SHAPE))
    folder.mkdir()
    net.export(str(folder / "model"))
    return net


def free_ports():
    """Yield ports that can be bound. The server refuses those above 32767, among which the system would choose."""
    for port in random.SystemRandom().sample(range(20000, 32768), 100):
        with contextlib.suppress(OSError):
            socket.create_server(("127.0.0.1", port)).close()
            yield port


def command(name):
    return str(Path(sys.executable).with_name(name))


@contextlib.contextmanager
def served(folder, handler, settings=""):
    """Archive `folder / "files"` and serve it. Yield a function that posts a request and returns the answer."""
    archiving = ["--model-name", "net", "--model-path", "files", "--handler", handler, "--export-path", "."]
    subprocess.run([command("model-archiver"), *archiving], cwd=folder, check=True)
    ports = list(itertools.islice(free_ports(), 2))
    (folder / "config.properties").write_text(SETTINGS.format(*ports) + settings)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(body, kind, accept="application/json"):
        url, headers = f"http://127.0.0.1:{ports[0]}/predictions/net", {"Content-Type": kind, "Accept": accept}
        with opener.open(urllib.request.Request(url, body, headers), timeout=120) as answer:
            return answer.read()

    line = [command("multi-model-server"), "--start", "--foreground", "--model-store", ".", "--models", "net.mar"]
    # It keeps its process's id and its sockets in the temporary folder.
    environment = os.environ | {"TEMP": str(folder), "TMPDIR": str(folder), "PYTHONPATH": str(folder / "code")}
    with open(folder / "server.log", "w") as log:
        server = subprocess.Popen(line, cwd=folder, env=environment, stdout=log, stderr=log, start_new_session=True)
    try:
        deadline = time.monotonic() + 180
        while "Model server started" not in (said := (folder / "server.log").read_text()):
            assert server.poll() is None and time.monotonic() < deadline, said[-3000:]
            time.sleep(0.2)
        yield post
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@pytest.mark.parametrize("preload", ["false", "true"])  # With "true", workers are forked after the model is loaded.
def test_the_vision_service_names_a_pictures_classes(tmp_path, preload):
    net = network(tmp_path / "files")
    signature = {"inputs": [{"data_name": "data", "data_shape": SHAPE}], "input_type": "image/png"}
    (tmp_path / "files/signature.json").write_text(json.dumps(signature))
    (tmp_path / "files/synset.txt").write_text("\n".join("abcdef"))
    (tmp_path / "files/handler.py").write_text(VISION_HANDLER)
    pixels, picture = np.random.randint(0, 256, (8, 8, 3), np.uint8), io.BytesIO()
    Image.fromarray(pixels).save(picture, "png")
    with served(tmp_path, "handler:handle", f"preload_model={preload}") as post:
        found = json.loads(post(picture.getvalue(), "image/png"))
    scores = net(nd.array(pixels.transpose(2, 0, 1)[None])).asnumpy()[0]
    best = np.argsort(-scores)[:5]
    assert [each["class"] for each in found] == ["abcdef"[number] for number in best]
    np.testing.assert_allclose([each["probability"] for each in found], scores[best], rtol=1e-4)


@pytest.mark.parametrize("script", ["", GLUON_SCRIPT], ids=["module", "block"])
def test_sagemakers_handlers_answer_in_each_format(tmp_path, script):
    net = network(tmp_path / "files")
    (tmp_path / "files/model-shapes.json").write_text(json.dumps([{"name": "data", "shape": SHAPE}]))
    (tmp_path / "code").mkdir()
    (tmp_path / "code/inference.py").write_text(script)
    batch, saved = np.random.rand(3, *SHAPE[1:]).astype(np.float32) * 100, io.BytesIO()
    np.save(saved, batch)
    rows = "\n".join(",".join(map(str, image.ravel())) for image in batch)
    with served(tmp_path, SAGEMAKER_HANDLER) as post:
        found = [json.loads(post(json.dumps(batch.tolist()).encode(), "application/json"))]
        with pytest.raises(urllib.error.HTTPError, match="500"):  # The worker must outlive a bad request.
            post(b"[[1, 2]]", "application/json")
        found.append(np.load(io.BytesIO(post(saved.getvalue(), "application/x-npy", "application/x-npy"))))
        if not script:  # Only a Module knows the shape of a row.
            found.append(np.loadtxt(io.BytesIO(post(rows.encode(), "text/csv", "text/csv")), delimiter=","))
    for each in found:
        np.testing.assert_allclose(each, net(nd.array(batch)).asnumpy(), rtol=1e-4)
