"""What `from mxnet.x import *` brought in passing.

Many of MXNet's modules had no `__all__`, so a star import also gave whatever they had imported, and programs came to
rely on it. Those names are found when they are asked for, since some are slow to import. tools/compare_api.py checks
this table.
"""

import pkgutil
import sys
from types import ModuleType
from typing import Any

from mxnet.base import _missing_attribute
from relight._engine import import_hooks

#: Where the names below come from. One that is not here is the module's own, or else the name of a top-level module.
_HOMES = {
    "collections": "OrderedDict defaultdict namedtuple",
    "ctypes": "CFUNCTYPE POINTER Structure c_bool c_char c_char_p c_int c_void_p cast pointer",
    "math": "cos pi sqrt",
    "multiprocessing": "current_process",
    "mxnet": """autograd base context image io metric nd ndarray numpy_dispatch_protocol numpy_op_signature recordio
        registry sym symbol init Context cpu""",
    "mxnet.base": """CudaKernelHandle CudaModuleHandle DataIterHandle ExecutorHandle KVStoreHandle MXNetError
        NDArrayHandle OpHandle ProfileHandle RecordIOHandle SymbolHandle c_array c_str c_str_array check_call mx_float
        mx_int mx_real_t mx_uint numeric_types py_str string_types with_metaclass""",
    "mxnet.executor_manager": "DataParallelExecutorManager",
    "mxnet.gluon.nn": "HybridSequential Sequential",
    "mxnet.image": """Augmenter CastAug ColorJitterAug ColorNormalizeAug ForceResizeAug HueJitterAug ImageIter
        LightingAug RandomGrayAug RandomOrderAug ResizeAug copyMakeBorder fixed_crop""",
    "mxnet.initializer": "InitDesc Uniform",
    "mxnet.io": "DataBatch DataDesc DataIter",
    "mxnet.model": "load_checkpoint save_checkpoint",
    "mxnet.module": "Module",
    "mxnet.ndarray": "NDArray array concat load tile zeros",
    "mxnet.ndarray.sparse": "CSRNDArray",
    "mxnet.optimizer": "get_updater",
    "mxnet.symbol": "Symbol",
    "mxnet.util": "get_cuda_compute_capability is_np_array",
    "numbers": "Number",
    "threading": "Lock",
}
_ALIASES = {
    "ag": "mxnet.autograd",
    "ctx": "mxnet.context",
    "kvs": "mxnet.kvstore",
    "mx": "mxnet",
    "mx_np": "mxnet.numpy",
    "mx_npx": "mxnet.numpy_extension",
    "nd_load": "mxnet.ndarray.load",
    "nd_save": "mxnet.ndarray.save",
    "np": "numpy",
    "np_symbol": "mxnet.symbol.numpy._symbol._Symbol",
    "npt": "numpy.testing",
    "opt": "mxnet.optimizer",
    "pd": "pandas",
    "py_array": "array.array",
    "rnd": "numpy.random",
    "sparse_array": "mxnet.ndarray.sparse.array",
    "ss": "scipy.stats",
    "stats": "scipy.stats",
    "sym_load": "mxnet.symbol.load",
    "vocab": "mxnet.contrib.text.vocab",
}
#: For each module, the names that it lacks or would not export. `name=path` is an exception to the tables above, and
#: `*path` stands for all that another module exports.
_BROUGHT = {
    "mxnet.attribute": "defaultdict string_types threading warnings with_metaclass",
    "mxnet.autograd": """array=array.array c_array c_int c_void_p cast CFUNCTYPE check_call ctypes Lock mx_uint
        NDArrayHandle POINTER string_types SymbolHandle traceback""",
    "mxnet.callback": "logging math save_checkpoint time",
    "mxnet.context": "check_call ctypes threading warnings with_metaclass",
    "mxnet.contrib.amp.loss_scaler": "ag logging multi_all_finite nd=mxnet.ndarray.ndarray",
    "mxnet.contrib.autograd": """array=array.array c_array check_call ctypes functools mx_uint NDArrayHandle
        string_types""",
    "mxnet.contrib.io": "DataDesc DataIter nd",
    "mxnet.contrib.quantization": """c_array c_str c_str_array check_call Context cpu ctypes DataBatch DataDesc DataIter
        logging Module mx_uint nd_load nd_save ndarray NDArray NDArrayHandle np os py_str shutil stats sym_load Symbol
        SymbolHandle warnings""",
    "mxnet.contrib.svrg_optimization.svrg_module": "logging Module mx time",
    "mxnet.contrib.tensorboard": "logging",
    "mxnet.contrib.text.embedding": "base is_np_array logging nd os registry tarfile vocab warnings zipfile",
    "mxnet.contrib.text.utils": "collections re",
    "mxnet.contrib.text.vocab": "collections",
    "mxnet.engine": "check_call ctypes",
    "mxnet.executor": """c_str_array check_call copy ctypes ExecutorHandle mx_int mx_uint ndarray NDArray NDArrayHandle
        np py_array py_str SymbolHandle""",
    "mxnet.executor_manager": "cpu DataDesc logging mx_real_t nd np",
    "mxnet.gluon.data.vision.transforms": """Block HybridBlock HybridSequential image is_np_array np numeric_types
        random Sequential""",
    "mxnet.image": "cv2 io is_np_array json logging nd np Number numeric_types os random recordio sys warnings",
    "mxnet.image.detection": """Augmenter CastAug ColorJitterAug ColorNormalizeAug copyMakeBorder fixed_crop
        ForceResizeAug HueJitterAug ImageIter io is_np_array json LightingAug logging nd np numeric_types random
        RandomGrayAug RandomOrderAug ResizeAug warnings""",
    "mxnet.image.image": "cv2 io is_np_array json logging nd np Number numeric_types os random recordio sys warnings",
    "mxnet.initializer": """is_np_array json load logging ndarray np random=mxnet.random re registry sqrt string_types
        warnings""",
    "mxnet.io.io": """array c_str_array check_call concat CSRNDArray ctypes DataIterHandle logging mx_real_t mx_uint
        namedtuple NDArray NDArrayHandle np py_str sys threading tile""",
    "mxnet.io.utils": "array CSRNDArray h5py np OrderedDict sparse_array",
    "mxnet.kvstore": "base kvstore kvstore_server",
    "mxnet.libinfo": "logging os platform",
    "mxnet.library": "check_call ctypes mx_uint MXNetError os sys",
    "mxnet.log": "logging warnings",
    "mxnet.lr_scheduler": "cos logging pi",
    "mxnet.metric": "math numeric_types numpy OrderedDict registry string_types",
    "mxnet.misc": "logging math",
    "mxnet.model": """Context cpu DataDesc DataParallelExecutorManager get_updater io kvs logging
        LogValidationMetricsCallback metric mx_real_t namedtuple nd np opt os sym time Uniform warnings""",
    "mxnet.module.base_module": "cpu DataBatch DataDesc DataIter logging metric ndarray np time Uniform warnings",
    "mxnet.module.bucketing_module": "BaseModule ctx load_params logging Module NameManager nd np sym Uniform warnings",
    "mxnet.module.executor_group": "ctx DataDesc logging nd OrderedDict",
    "mxnet.module.module": """BaseModule ctx DataDesc DataParallelExecutorGroup InitDesc load_checkpoint logging nd opt
        Uniform warnings zeros""",
    "mxnet.module.python_module": "BaseModule logging nd Uniform",
    "mxnet.module.sequential_module": "BaseModule copy logging Uniform",
    "mxnet.monitor": "ctypes logging NDArray ndarray NDArrayHandle py_str re sqrt",
    "mxnet.name": "threading warnings with_metaclass",
    "mxnet.ndarray": "_DTYPE_MX_TO_NP _DTYPE_NP_TO_MX",
    "mxnet.ndarray.ndarray": "*mxnet.ndarray._functions _DTYPE_MX_TO_NP _DTYPE_NP_TO_MX",
    "mxnet.notebook.callback": "datetime defaultdict pd time",
    "mxnet.numpy.fallback": "ndim size",
    "mxnet.numpy.linalg": "cond lstsq matrix_power matrix_rank multi_dot qr",
    "mxnet.numpy.multiarray": "*mxnet.numpy._arrays *mxnet.numpy._functions *mxnet.numpy.fallback",
    "mxnet.numpy_dispatch_protocol": "functools mx_np",
    "mxnet.numpy_op_signature": "inspect mx_np mx_npx",
    "mxnet.operator": """array c_array c_bool c_char c_char_p c_int c_str c_void_p cast CFUNCTYPE check_call collections
        context is_np_array Lock mx_float mx_int mx_uint OpHandle POINTER pointer py_str Structure symbol traceback
        warnings""",
    "mxnet.profiler": "c_str c_str_array check_call ctypes KVStoreHandle ProfileHandle py_str warnings",
    "mxnet.random": "check_call Context ctypes integer_types",
    "mxnet.recordio": "c_str check_call ctypes current_process cv2 namedtuple np numbers RecordIOHandle struct",
    "mxnet.registry": "json string_types warnings",
    "mxnet.rnn": """bisect DataBatch DataDesc DataIter functools init load_checkpoint ndarray np numeric_types random
        save_checkpoint string_types symbol warnings""",
    "mxnet.rnn.io": "bisect DataBatch DataDesc DataIter ndarray np random",
    "mxnet.rnn.rnn": "BaseRNNCell load_checkpoint save_checkpoint warnings",
    "mxnet.rnn.rnn_cell": "functools init ndarray numeric_types string_types symbol warnings",
    "mxnet.rtc": """array=array.array c_array c_str c_str_array check_call ctypes CudaKernelHandle CudaModuleHandle
        mx_uint NDArray np numeric_types re string_types""",
    "mxnet.runtime": "check_call collections ctypes",
    "mxnet.symbol.symbol": "*mxnet.symbol._functions",
    "mxnet.test_utils": """bz2 contextmanager errno get_cuda_compute_capability gzip json logging mx np np_symbol npt
        numbers OrderedDict os platform requests rnd ss struct sys time traceback zipfile""",
    "mxnet.util": "c_str check_call ctypes functools inspect py_str threading",
    "mxnet.visualization": "copy json re Symbol warnings",
}


#: Their modules are extended only once the whole package has run, so that its own star imports take none of this.
_PACKAGES = "mxnet.image", "mxnet.io", "mxnet.module", "mxnet.rnn"
_waiting = set(_BROUGHT)


def install() -> None:
    """Extend the modules that are there, and the others as they are imported."""
    import_hooks.around("mxnet.*", _run_and_extend)
    for name in _waiting & sys.modules.keys():
        _extend(sys.modules[name])


def _run_and_extend(run: import_hooks.Step, module: ModuleType) -> None:
    run(module)
    if module.__name__.rpartition(".")[0] not in _PACKAGES:
        for name in _waiting & sys.modules.keys():
            if name == module.__name__ or (module.__name__ in _PACKAGES and name.startswith(f"{module.__name__}.")):
                _extend(sys.modules[name])


def _extend(module: ModuleType) -> None:
    _waiting.discard(module.__name__)
    namespace, entries = vars(module), _BROUGHT[module.__name__].split()
    listed, fallback = namespace.pop("__all__", None), namespace.get("__getattr__", _missing_attribute(module.__name__))

    def paths() -> dict[str, str]:
        found = {name: path for name, _, path in (entry.partition("=") for entry in entries if entry[0] != "*")}
        for source in (entry[1:] for entry in entries if entry[0] == "*"):
            found |= {name: f"{source}.{name}" for name in pkgutil.resolve_name(source).__all__}
        return found

    def find(name: str) -> Any:
        if name == "__all__":
            own = listed or [name for name, value in namespace.items() if name[0] != "_" and not _is_foreign(value)]
            return list(dict.fromkeys([*own, *paths()]))
        if name.startswith("__") or (path := paths().get(name)) is None:
            return fallback(name)
        home = next((f"{home}.{name}" for home, names in _HOMES.items() if name in names.split()), name)
        try:
            return pkgutil.resolve_name(path or _ALIASES.get(name, home))
        except ImportError:
            return None  # As MXNet had it for OpenCV, SciPy and the like, if they were not installed.

    namespace["__getattr__"] = find


def _is_foreign(value: Any) -> bool:
    """Whether it is something that a module has imported for its own use, and that could hide a program's own name."""
    home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "mxnet")
    return not home.startswith(("mxnet", "relight"))
