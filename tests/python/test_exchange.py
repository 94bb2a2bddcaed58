"""Memory that novatorch shares with PyTorch, NumPy and other array libraries."""

import weakref

import numpy as np
import pytest

import novatorch as nt


def test_dlpack_shares_memory_with_numpy_and_frees_it():
    array = np.arange(6.0).reshape(2, 3).T
    x = nt.from_dlpack(array)
    back = np.from_dlpack(x[1:])
    back[0, 1] = -1
    assert array[1, 1] == x[1, 1].item() == -1
    reference, unused = weakref.ref(array), nt.to_dlpack(x)
    del array, x, back, unused
    assert reference() is None


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "uint64", "int32", "bfloat16", "float32", "complex64", "complex128"]
)
def test_dlpack_shares_memory_with_pytorch(dtype, device, torch):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no GPU")
    x = nt.ones(3, 2, dtype=getattr(nt, dtype), device=device).t()
    theirs = torch.from_dlpack(x)
    back = nt.from_dlpack(torch.utils.dlpack.to_dlpack(theirs))
    assert theirs.tolist() == x.tolist() and theirs.stride() == back.stride() == (1, 2)
    assert x.data_ptr() == theirs.data_ptr() == back.data_ptr() == nt.from_dlpack(theirs).data_ptr()
