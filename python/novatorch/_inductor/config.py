"""Settings of PyTorch's code generator. Any may be assigned; they are hints, and ignored."""

from types import SimpleNamespace

coordinate_descent_tuning = False
fx_graph_cache = True
triton = SimpleNamespace(cudagraphs=False, unique_kernel_names=True)
