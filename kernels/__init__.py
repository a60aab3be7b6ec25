"""The built-in kernels. Each function returns an ordinary `Problem`.

A family is an OpenCL file and a module of the same name, listed in `catalogue.FAMILIES`. Here the
function hides that module: `kernels.gemm` is the function.
"""

from tunefork.kernels.axpy import axpy
from tunefork.kernels.conv2d import conv2d
from tunefork.kernels.copy import copy
from tunefork.kernels.dot import dot
from tunefork.kernels.gemm import gemm
from tunefork.kernels.gemm_direct import gemm_direct
from tunefork.kernels.gemv import gemv
from tunefork.kernels.ger import ger
from tunefork.kernels.invert import invert
from tunefork.kernels.matmul import matmul
from tunefork.kernels.pad import pad, padtranspose
from tunefork.kernels.transpose import transpose

__all__ = [
    "axpy",
    "conv2d",
    "copy",
    "dot",
    "gemm",
    "gemm_direct",
    "gemv",
    "ger",
    "invert",
    "matmul",
    "pad",
    "padtranspose",
    "transpose",
]
