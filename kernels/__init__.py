"""The built-in kernels. Each function returns an ordinary `Problem`."""

from tunefork.kernels.convolution import conv2d
from tunefork.kernels.inner_product import dot
from tunefork.kernels.inversion import invert
from tunefork.kernels.matrix_copy import copy
from tunefork.kernels.matrix_product import gemm
from tunefork.kernels.matrix_product_direct import gemm_direct
from tunefork.kernels.matrix_vector import gemv
from tunefork.kernels.outer_product import ger
from tunefork.kernels.padding import pad, padtranspose
from tunefork.kernels.transposition import transpose
from tunefork.kernels.vector_update import axpy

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
    "pad",
    "padtranspose",
    "transpose",
]
