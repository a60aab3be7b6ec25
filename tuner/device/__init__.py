"""Compiling, checking and timing kernels in worker processes."""
