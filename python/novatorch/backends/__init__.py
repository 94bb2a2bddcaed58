"""Settings that steer kernels, under PyTorch's names."""

from novatorch.backends import cuda, cudnn, mps

__all__ = ["cuda", "cudnn", "mps"]
