"""Converting graphs to other formats."""

from relight._core.system.text import distinct
from relight._export.conditions import Axis
from relight._export.conversion import convert
from relight._export.model import Model
from relight._export.support import OPSET, convertible
