"""Making int8 graphs."""

from relight._ops.quantized.entropy import smoothed
from relight._quantization.converting import STORED_SUFFIXES, Options, calibrate, names_to_measure, quantize
from relight._quantization.folding import for_int8
from relight._quantization.fusing import fuse
from relight._quantization.histograms import Histogram, extremes
