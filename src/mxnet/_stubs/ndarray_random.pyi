# Written by tools/write_stubs.py.
from mxnet._samplers import Samplers
from mxnet._stubs.operators import Operators
from mxnet.ndarray.ndarray import NDArray

_ops: Operators[NDArray]
_samplers: Samplers
exponential = _samplers.exponential
exponential_like = _ops._random_exponential_like
gamma = _samplers.gamma
gamma_like = _ops._random_gamma_like
generalized_negative_binomial = _samplers.generalized_negative_binomial
generalized_negative_binomial_like = _ops._random_generalized_negative_binomial_like
multinomial = _samplers.multinomial
negative_binomial = _samplers.negative_binomial
negative_binomial_like = _ops._random_negative_binomial_like
normal = _samplers.normal
normal_like = _ops._random_normal_like
pdf_dirichlet = _ops._random_pdf_dirichlet
pdf_exponential = _ops._random_pdf_exponential
pdf_gamma = _ops._random_pdf_gamma
pdf_generalized_negative_binomial = _ops._random_pdf_generalized_negative_binomial
pdf_negative_binomial = _ops._random_pdf_negative_binomial
pdf_normal = _ops._random_pdf_normal
pdf_poisson = _ops._random_pdf_poisson
pdf_uniform = _ops._random_pdf_uniform
poisson = _samplers.poisson
poisson_like = _ops._random_poisson_like
randint = _samplers.randint
randn = _samplers.randn
shuffle = _samplers.shuffle
uniform = _samplers.uniform
uniform_like = _ops._random_uniform_like
