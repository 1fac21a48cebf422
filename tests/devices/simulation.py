"""Two GPUs that compute real values on the CPU, and refuse what CUDA would refuse.

Relight runs unchanged on them: it asks PyTorch for "cuda" tensors, and sees `is_cuda` in return. They are ordinary
tensors whose memory carries a label. Like every PyTorch mode, the simulation holds only in the thread that enters it.
"""

import contextlib
import traceback
from pathlib import Path
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from relight._core.state import cuda_settings

COUNT = 2
CPU = torch.device("cpu")

#: These have no CUDA kernel for integers or bools, according to PyTorch's own table of operators.
FLOATS_ONLY = set(
    """
    addmm addmv baddbmm bmm dot einsum inner linear matmul mm mv tensordot convolution conv1d conv2d conv3d
    avg_pool1d avg_pool2d avg_pool3d max_pool1d max_pool2d max_pool3d max_pool2d_with_indices max_pool3d_with_indices
    interpolate
    """.split()
)
#: PyTorch's settings decide the precision of these, and its defaults round them.
_CONVOLVING = {
    "convolution",
    "convolution_backward",
    "conv1d",
    "conv2d",
    "conv3d",
    "lstm",
    "gru",
    "rnn_tanh",
    "rnn_relu",
}
_MULTIPLYING = set("addmm baddbmm bmm einsum inner linear matmul mm tensordot".split())
#: These take half precision on CUDA, but not, or not in the same form, on a CPU.
_WIDENED = {"avg_pool3d", "avg_pool3d_backward", "native_layer_norm_backward"}
MAIN_MEMORY_ONLY = {"histogram", "numpy", "array"}
#: These make the host wait for all that the GPU has queued, because it needs values, or a shape that they decide.
WAITING = set(
    """
    item tolist bool int float index nonzero argwhere masked_select unique unique_consecutive
    bincount equal allclose is_nonzero format ctc_loss
    """.split()
)
#: These take a tensor without axes from main memory beside tensors on a GPU. `where` waits while it copies one.
_TAKE_SCALARS = set(
    """
    add sub rsub mul div pow remainder maximum minimum hypot atan2 copysign eq ne lt le gt ge logical_and logical_or
    logical_xor fill masked_fill where getitem setitem result_type
    """.split()
)
#: The arguments, by position, that may be in main memory beside tensors on a GPU.
_FROM_ANYWHERE = {"getitem": 1, "setitem": 1, "index_put": 1, "ctc_loss": 2}


def home_of(tensor):
    return getattr(tensor.untyped_storage(), "home", CPU)


def _tensors_in(value):
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    return [tensor for item in value for tensor in _tensors_in(item)] if isinstance(value, list | tuple) else []


def _is_host_scalar(value):
    return not isinstance(value, Tensor) or (not value.ndim and home_of(value) == CPU)


def _placed(result, device):
    for tensor in _tensors_in(result):
        if device != CPU:
            tensor.untyped_storage().home = device
    return result


def _named(device):
    device = torch.device(device)
    return torch.device("cuda", device.index or 0) if device.type == "cuda" else CPU


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.home = _named(device)


class _Recorder(TorchDispatchMode):
    """Notes ATen calls. They have to run, to make their results, so what they change is put back at the end."""

    def __init__(self):
        super().__init__()
        self.calls, self._before, self._made = [], {}, set()

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            for memory in (tensor.untyped_storage() for tensor in _tensors_in([args, kwargs])):
                if memory not in self._made and memory not in self._before:
                    self._before[memory] = memory.clone()
            result = function(*args, **kwargs or {})
            self._made.update(tensor.untyped_storage() for tensor in _tensors_in(result))
        if not function.is_view:
            self.calls.append((function, args, kwargs or {}, result, torch.is_grad_enabled()))
        return result

    def undo(self):
        with torch._C.DisableTorchFunction():
            for memory, contents in self._before.items():
                memory.copy_(contents)


class _Graph:
    """Like a CUDA graph, it repeats its calls on the very same memory, and runs no Python of the program's."""

    def __init__(self, simulation):
        self._simulation, self._recorder, self._states = simulation, _Recorder(), []

    def register_generator_state(self, generator):
        self._states.append((generator, generator.get_state()))

    def capture_begin(self, pool=None, capture_error_mode="global"):
        self._simulation.is_capturing = True
        self._recorder.__enter__()

    def capture_end(self):
        self._recorder.__exit__(None, None, None)
        self._simulation.is_capturing = False
        self._recorder.undo()
        for generator, state in self._states:
            generator.set_state(state)

    def replay(self):
        with torch._C.DisableTorchFunction(), _disable_current_modes():
            for function, args, kwargs, result, is_traced in self._recorder.calls:
                with torch.set_grad_enabled(is_traced), torch._C._AutoDispatchBelowADInplaceOrView():
                    again = function(*args, **kwargs)
                for old, new in zip(_tensors_in(result), _tensors_in(again), strict=True):
                    old.data.copy_(new)


class Simulation(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        #: Each call at which a real GPU would have made the host wait, and the line that made it.
        self.waits = []
        self.is_capturing = False
        #: The stream that the program has chosen, if it is not the default one.
        self.stream = None

    @contextlib.contextmanager
    def on_stream(self, stream):
        self.stream = stream
        try:
            yield
        finally:
            self.stream = None

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = function.__self__.__name__ if function.__name__ == "__get__" else function.__name__
        if name in ("device", "is_cpu", "is_cuda") and isinstance(args[0], Tensor):
            home = home_of(args[0])
            return {"device": home, "is_cpu": home == CPU, "is_cuda": home != CPU}[name]
        if name in ("to", "cpu", "copy_", "pin_memory", "is_pinned", "record_stream"):
            return getattr(self, f"_{name}")(*args, **kwargs)
        if name == "device":
            return function(*args, **kwargs)

        tensors = _tensors_in([args, kwargs])
        is_method = not name.startswith("__") and name in ("bool", "int", "float")  # Casts, not conversions.
        name = "cast" if is_method else name.partition(".")[0].strip("_")
        source = self._common_device(name, args, kwargs)
        target = source if kwargs.get("device") is None else _named(kwargs["device"])
        if kwargs.get("device") is not None:
            kwargs["device"] = CPU
        if (generator := kwargs.get("generator")) and getattr(generator, "home", CPU) != target:
            raise RuntimeError(f"{name}: the generator is on another device than {target}")
        if source != CPU:
            self._check(name, tensors, args, kwargs)
        if target != source and name in ("tensor", "as_tensor", "new_tensor") and tensors:
            args = [each.clone() if isinstance(each, Tensor) else each for each in args]
            self._wait(name)
        elif target != CPU and (name in ("tensor", "new_tensor") or (name == "as_tensor" and not tensors)):
            self._wait(name)  # So does any copy to a GPU that is not asked to be non-blocking.
        if source != CPU and name == "div" and not kwargs.get("rounding_mode") and _is_host_scalar(args[1]):
            # CUDA multiplies by the reciprocal, which is not always the same.
            with _disable_current_modes():  # These calls are not the program's.
                wide = torch.promote_types(args[0].dtype, torch.float32)
                reciprocal = torch.as_tensor(args[1], dtype=wide).reciprocal().item()
            function, args = Tensor.mul_ if function is Tensor.div_ else torch.mul, (args[0], reciprocal)
        if source != CPU and name in _WIDENED and (dtype := tensors[0].dtype).itemsize == 2:
            results = function(*[each.float() if isinstance(each, Tensor) else each for each in args], **kwargs)
            return _placed(results.to(dtype) if isinstance(results, Tensor) else [r.to(dtype) for r in results], target)
        return _placed(function(*args, **kwargs), target)

    def _common_device(self, name, args, kwargs):
        free = _FROM_ANYWHERE.get(name)
        if name == "setitem" and not _tensors_in(args[1]):
            return home_of(args[0])  # Assigning to a slice is a copy.
        tensors = _tensors_in([[each for at, each in enumerate(args) if at != free], kwargs])
        if name in ("grad", "view_as", "expand_as", "reshape_as", "new_tensor"):
            tensors = tensors[:1]
        homes = {home_of(each) for each in tensors if not (name in _TAKE_SCALARS and _is_host_scalar(each))} or {CPU}
        if free is not None and len(args) > free:
            homes |= {home_of(each) for each in _tensors_in(args[free])} - {CPU}
        if len(homes) > 1:
            raise RuntimeError(f"{name}: expected all tensors to be on one device, but found {sorted(map(str, homes))}")
        return homes.pop()

    def _check(self, name, tensors, args, kwargs):
        if name in MAIN_MEMORY_ONLY or (name == "linalg_lstsq" and kwargs.get("driver") not in (None, "gels")):
            raise TypeError(f"{name} takes no tensor that is on a GPU")
        if name == "data_ptr" and "_kernels" in Path(_caller().filename).parts:
            raise TypeError("a native kernel cannot read a GPU's memory")
        if name in FLOATS_ONLY and not tensors[0].is_floating_point():
            raise NotImplementedError(f"{name} is not implemented on CUDA for {tensors[0].dtype}")
        if name in _CONVOLVING | _MULTIPLYING:
            _check_precision(name, tensors[0].dtype)
        if name == "avg_pool2d_backward" and any(args[4]) and args[1].stride(1) == 1 < args[1].shape[1]:
            raise TypeError("with padding, CUDA's channels-last kernel gives wrong gradients")
        keys = _tensors_in(args[1]) if name in ("getitem", "setitem", "index_put") else []
        if (
            name in WAITING
            or (name == "where" and any(map(_is_host_scalar, tensors)))
            or any(key.dtype is torch.bool or (key.ndim == 0) != (home_of(key) == CPU) for key in keys)
            or (name == "repeat_interleave" and "output_size" not in kwargs and not isinstance(args[1], int))
        ):
            self._wait(name)

    def _to(self, tensor, *args, device=None, non_blocking=False, copy=False, **kwargs):
        args = list(args)
        if args and isinstance(args[0], Tensor):
            device, args = home_of(args[0]), [args[0].dtype]
        elif args and isinstance(args[0], str | torch.device):
            device = args.pop(0)
        source = home_of(tensor)
        target = source if device is None else _named(device)
        self._transfer(tensor, target, non_blocking)
        return _placed(tensor.to(*args, copy=copy or target != source, **kwargs), target)

    def _cpu(self, tensor):
        return self._to(tensor, CPU)

    def _copy_(self, tensor, source, non_blocking=False):
        self._transfer(source, home_of(tensor), non_blocking)
        return tensor.copy_(source)

    def _transfer(self, tensor, target, non_blocking):
        source = home_of(tensor)
        if non_blocking and source != target and (target == CPU or self._is_pinned(tensor)):
            raise RuntimeError("the host could use this memory before the copy has ended")
        if (source == CPU) != (target == CPU) and (self.is_capturing or not (non_blocking or self.stream)):
            self._wait("copy")

    def _record_stream(self, tensor, stream):
        assert home_of(tensor) != CPU

    def _pin_memory(self, tensor):
        if home_of(tensor) != CPU:
            raise RuntimeError("only main memory can be pinned")
        pinned = tensor if self._is_pinned(tensor) else tensor.clone()
        pinned.untyped_storage().pinned = True
        return pinned

    def _is_pinned(self, tensor):
        return hasattr(tensor.untyped_storage(), "pinned")

    def _wait(self, name):
        if self.is_capturing:
            raise RuntimeError(f"{name} is not permitted while a stream is capturing")
        caller = _caller()
        self.waits.append(f"{name} at {Path(caller.filename).name}:{caller.lineno}")


def _check_precision(name, dtype):
    """The tests allow TF32 in the whole process, as a user's own PyTorch code might."""
    backends = torch.backends
    owners = [backends.cuda.matmul, *([backends.cudnn.conv, backends.cudnn.rnn] if name in _CONVOLVING else [])]
    is_rounded = dtype is torch.float32 and any(owner.fp32_precision == "tf32" for owner in owners)
    if is_rounded and not cuda_settings.allows_tf32():
        raise TypeError(f"{name} would round float32 to TF32")
    if dtype is torch.float16 and backends.cuda.matmul.allow_fp16_reduced_precision_reduction:
        raise TypeError(f"{name} would sum in float16")


def _caller():
    frames = traceback.StackSummary.extract(traceback.walk_stack(None), limit=12, lookup_lines=False)
    return next(each for each in frames if each.filename != __file__ and "torch" not in Path(each.filename).parts)


@contextlib.contextmanager
def simulated_gpus():
    """Make this machine seem to have `COUNT` GPUs."""
    simulation = Simulation()
    answers = {
        "is_available": lambda: True,
        "is_initialized": lambda: True,
        "device_count": lambda: COUNT,
        "device": lambda device: contextlib.nullcontext(),
        "synchronize": lambda device=None: simulation._wait("synchronize"),
        "mem_get_info": lambda device: (3 << 30, 4 << 30),
        "get_device_capability": lambda device: (9, 0),
        "empty_cache": lambda: None,
        "Stream": lambda device: object(),
        "stream": simulation.on_stream,
        "current_stream": lambda device: torch.Stream(device="cpu"),
        "CUDAGraph": lambda: _Graph(simulation),
        "graph_pool_handle": object,
    }
    with (
        mock.patch.multiple(torch.cuda, **answers),
        mock.patch.object(torch.backends.cuda, "is_built", lambda: True),
        mock.patch.object(torch, "Generator", _Generator),
        simulation,
    ):
        yield simulation
