# Written by tools/write_stubs.py.
from mxnet._stubs.operators import Operators
from mxnet.symbol.symbol import Symbol

_ops: Operators[Symbol]
det = _ops._linalg_det
extractdiag = _ops._linalg_extractdiag
extracttrian = _ops._linalg_extracttrian
gelqf = _ops._linalg_gelqf
gemm = _ops._linalg_gemm
gemm2 = _ops._linalg_gemm2
inverse = _ops._linalg_inverse
makediag = _ops._linalg_makediag
maketrian = _ops._linalg_maketrian
potrf = _ops._linalg_potrf
potri = _ops._linalg_potri
slogdet = _ops._linalg_slogdet
sumlogdiag = _ops._linalg_sumlogdiag
syevd = _ops._linalg_syevd
syrk = _ops._linalg_syrk
trmm = _ops._linalg_trmm
trsm = _ops._linalg_trsm
