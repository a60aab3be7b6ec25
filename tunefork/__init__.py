"""An auto-tuner for GPU kernels."""
