"""The built-in kernels. Each function returns an ordinary `Problem`."""

from tunefork.kernels.matrix_product import gemm

__all__ = ["gemm"]
