"""Helpers for tests that run one object of each framework side by side."""

import numpy as np

import novatorch


def array(x):
    return x.detach().cpu().numpy()


def normal(fw, *shape, seed=0, device="cpu"):
    values = np.random.default_rng(seed).standard_normal(shape)
    return fw.tensor(values, dtype=fw.float32, device=device)


def assert_same(ours, theirs, tolerance=1e-4, name=""):
    """Compare tensors and plain values, in any nesting of dicts, lists and tuples."""
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs), name
        for key in theirs:
            assert_same(ours[key], theirs[key], tolerance, f"{name}/{key}")
    elif isinstance(theirs, list | tuple):
        for number, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_same(*pair, tolerance, f"{name}/{number}")
    elif hasattr(theirs, "detach"):
        np.testing.assert_allclose(
            array(ours), array(theirs), tolerance, tolerance, err_msg=name, strict=True
        )
    else:
        assert ours == theirs, name


def to_novatorch(value):
    """A copy of PyTorch's tensors, in any nesting of dicts and lists."""
    if isinstance(value, dict):
        return {key: to_novatorch(item) for key, item in value.items()}
    if isinstance(value, list):
        return [to_novatorch(item) for item in value]
    return novatorch.tensor(array(value)) if hasattr(value, "detach") else value
