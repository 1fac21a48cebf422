"""The same workloads as a PyTorch user writes them: eager, under torch.compile, or on ONNX Runtime."""

import contextlib
import io
import os

import torch
from inputs import RESNET_BATCH, labels, normal, sparse_rows
from torch import nn
from torch.nn import functional

MODE = os.environ["RACE_CONTESTANT"]
DEVICE = "cpu"


def use(device):
    global DEVICE
    DEVICE = device
    torch.backends.cudnn.allow_tf32 = False  # The race is in float32.
    torch.backends.cudnn.benchmark = True  # MXNet's programs get this by default.


def placed(values):
    return torch.from_numpy(values).to(DEVICE)


def finish(result):
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return result


def tensor(*shape, seed=0, dtype=torch.float32):
    return placed(normal(*shape, seed=seed)).to(dtype)


def conv(inputs, outputs, kernel, stride=1, groups=1):
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False), nn.BatchNorm2d(outputs)


class Residual(nn.Module):
    def __init__(self, body, shortcut=()):
        super().__init__()
        self.body, self.shortcut = nn.Sequential(*body), nn.Sequential(*shortcut)

    def forward(self, x):
        return self.body(x) + self.shortcut(x)


class LSTM(nn.LSTM):
    def forward(self, x):
        return super().forward(x)[0]


def head(width):
    return nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 1000)


def resnet(depths, bottleneck):
    relu, width = nn.ReLU(inplace=True), 64
    layers = [*conv(3, 64, 7, 2), relu, nn.MaxPool2d(3, 2, 1)]
    for stage, depth in enumerate(depths):
        inner = 64 << stage
        out = 4 * inner if bottleneck else inner
        for block in range(depth):
            stride = 2 if stage and not block else 1
            if bottleneck:
                body = *conv(width, inner, 1, stride), relu, *conv(inner, inner, 3), relu, *conv(inner, out, 1)
            else:
                body = *conv(width, out, 3, stride), relu, *conv(out, out, 3)
            layers += Residual(body, conv(width, out, 1, stride) if width != out else ()), relu
            width = out
    return nn.Sequential(*layers, *head(width))


def mobilenet():
    relu, width = nn.ReLU6(inplace=True), 32
    layers = [*conv(3, 32, 3, 2), relu]
    stages = (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)
    for expansion, out, depth, stride in stages:
        for block in range(depth):
            inner = width * expansion
            spatial = conv(inner, inner, 3, 1 if block else stride, inner)
            body = *conv(width, inner, 1), relu, *spatial, relu, *conv(inner, out, 1)
            layers.append(Residual(body) if block else nn.Sequential(*body))
            width = out
    return nn.Sequential(*layers, *conv(width, 1280, 1), relu, *head(1280))


def mlp():
    return nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, 10)


def lenet():
    pool = nn.ReLU(), nn.MaxPool2d(2)
    dense = nn.Flatten(), nn.Linear(800, 500), nn.ReLU(), nn.Linear(500, 10)
    return nn.Conv2d(1, 20, 5), *pool, nn.Conv2d(20, 50, 5), *pool, *dense


def lstm():
    return LSTM(256, 256, 2, batch_first=True), nn.Flatten(), nn.Linear(35 * 256, 10)


def transformer(layers=2, length=64, width=256):
    sizes = width, width // 64, 4 * width
    blocks = [nn.TransformerEncoderLayer(*sizes, 0.0, "gelu", batch_first=True) for _ in range(layers)]
    return *blocks, nn.Flatten(), nn.Linear(length * width, 10)


def autoencoder():
    layers, width = [], 3
    for at, out in enumerate((32, 64, 128, 64, 32, 16)):
        kind, activation = (nn.Conv2d, nn.LeakyReLU(0.2, True)) if at < 3 else (nn.ConvTranspose2d, nn.ReLU(True))
        layers += kind(width, out, 4, 2, 1), nn.BatchNorm2d(out), activation
        width = out
    return *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10)


def tuned(net, x, half=False):
    if x.dim() == 4 and (half or DEVICE == "cpu"):  # In float32, cuDNN is faster with the channels first.
        net, x = net.to(memory_format=torch.channels_last), x.to(memory_format=torch.channels_last)
    return torch.compile(net) if MODE == "torch.compile" else net, x


def train(layers, *shape, half=False):
    net, x = tuned(nn.Sequential(*layers).to(DEVICE), tensor(*shape), half)
    y = placed(labels(shape[0], 10))
    optimizer = torch.optim.SGD(net.parameters(), 1e-4, momentum=0.9, fused=True)

    def step():
        optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.float16) if half else contextlib.nullcontext():
            loss = functional.cross_entropy(net(x), y)
        loss.backward()
        optimizer.step()

    return step


def infer(net, batch=1, half=False):
    dtype = torch.float16 if half else torch.float32
    net, x = net.to(DEVICE, dtype).eval(), tensor(batch, 3, 224, 224, dtype=dtype)
    for layer in net.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.running_mean.normal_(0, 0.1)  # Equal tensors would be merged on export.
    if MODE == "onnxruntime":
        import onnxruntime

        model, options = io.BytesIO(), onnxruntime.SessionOptions()
        torch.onnx.export(net, (x,), model, dynamo=False, input_names=["x"])
        options.intra_op_num_threads = torch.get_num_threads()
        provider = ("CUDAExecutionProvider", {"use_tf32": 0}) if DEVICE == "cuda" else ("CPUExecutionProvider", {})
        session, image = onnxruntime.InferenceSession(model.getvalue(), options, [provider]), x.cpu().numpy()
        return lambda: session.run(None, {"x": image})
    net, x = tuned(net, x, half)
    return torch.no_grad()(lambda: net(x))


def gather_backward(count, rows, width, dtype):
    index, g = placed(labels(count, rows)), tensor(count, width, dtype=dtype).squeeze(1)
    return lambda: g.new_zeros(rows, *g.shape[1:]).index_add_(0, index, g)


def embedding(count, rows):
    table, index, g = tensor(50_000, 256).requires_grad_(), placed(labels(count, rows)), tensor(count, 256)
    return lambda: torch.autograd.grad(functional.embedding(index, table), table, g)


def uploading():
    pinned, square = torch.from_numpy(normal(64, 3, 224, 224)).pin_memory(), tensor(2560, 2560)
    return lambda: [(pinned.to(DEVICE, non_blocking=True), square @ square)[1] for _ in range(8)]


def l2_normalization(axes, dtype):
    x, g = (tensor(32, 256, 28, 28, seed=seed, dtype=dtype) for seed in range(2))
    x.requires_grad_()
    normalize = torch.compile(functional.normalize) if MODE == "torch.compile" else functional.normalize
    return lambda: torch.autograd.grad(normalize(x, dim=axes), x, g)


def csr_dot(transpose):
    matrix = sparse_rows()
    csr = torch.sparse_csr_tensor(*map(placed, (matrix.indptr, matrix.indices, matrix.data)), matrix.shape)
    dense = tensor(matrix.shape[not transpose], 32)
    return lambda: (csr.t() if transpose else csr) @ dense


def eager_chain():
    x, w = tensor(4, 4).requires_grad_(), tensor(4, 4, seed=1)

    def step():
        y = x
        for _ in range(50):
            y = torch.tanh(y * w)
        y.backward(w)

    return step


INFER = {
    "infer/resnet18": lambda: infer(resnet([2, 2, 2, 2], False)),
    "infer/resnet50": lambda: infer(resnet([3, 4, 6, 3], True)),
    "infer/mobilenetv2": lambda: infer(mobilenet()),
}
COMPILABLE = {
    "train/mlp": lambda: train(mlp(), 128, 784),
    "train/lenet": lambda: train(lenet(), 64, 1, 28, 28),
    "train/resnet18": lambda: train(resnet([2, 2, 2, 2], False), *RESNET_BATCH),
    "train/lstm": lambda: train(lstm(), 32, 35, 256),
    "train/transformer": lambda: train(transformer(), 16, 64, 256),
    "train/mobilenetv2": lambda: train(mobilenet(), *RESNET_BATCH),
    "train/autoencoder": lambda: train(autoencoder(), 16, 3, 64, 64),
    "kernel/l2-instance": lambda: l2_normalization((1, 2, 3), torch.float32),
    "kernel/l2-channel": lambda: l2_normalization(1, torch.float32),
    "kernel/l2-channel-half": lambda: l2_normalization(1, torch.float16),
}
EAGER_ONLY = {
    "kernel/gather-backward-scalars": lambda: gather_backward(2_000_000, 100_000, 1, torch.float32),
    "kernel/gather-backward-rows": lambda: gather_backward(200_000, 50_000, 64, torch.float32),
    "kernel/gather-backward-rows-half": lambda: gather_backward(200_000, 50_000, 64, torch.float16),
    "kernel/csr-dot": lambda: csr_dot(False),
    "kernel/csr-transposed-dot": lambda: csr_dot(True),
    "eager/chain": eager_chain,
    **{f"eager/{name}": COMPILABLE[f"train/{name}"] for name in ("mlp", "lenet", "resnet18", "transformer")},
}
RESNET50 = [3, 4, 6, 3], True
FOR_GPUS = {
    "gpu/train-resnet50": lambda: train(resnet(*RESNET50), 64, 3, 224, 224),
    "gpu/train-resnet50-half": lambda: train(resnet(*RESNET50), 64, 3, 224, 224, half=True),
    "gpu/train-bert": lambda: train(transformer(12, 128, 768), 32, 128, 768),
    "gpu/train-bert-half": lambda: train(transformer(12, 128, 768), 32, 128, 768, half=True),
    "gpu/infer-resnet50": lambda: infer(resnet(*RESNET50), 64),
    "gpu/infer-resnet50-half": lambda: infer(resnet(*RESNET50), 64, half=True),
    **{
        f"gpu/{form}-{name}": COMPILABLE[f"train/{name}"]
        for form in ("hybrid", "eager")
        for name in ("mlp", "resnet18", "lstm", "transformer")
    },
    "gpu/embedding-repeats": lambda: embedding(100_000, 3),
    "gpu/upload": uploading,
}
CASES = {
    "onnxruntime": INFER,
    "torch.compile": INFER | COMPILABLE,
    "torch": INFER | COMPILABLE | EAGER_ONLY | FOR_GPUS,
}[MODE]
