"""The rule of each ONNX operator, a family to a module. Importing this package registers them all."""

import importlib
import pkgutil

for _family in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_family.name)
