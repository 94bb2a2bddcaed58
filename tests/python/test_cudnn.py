"""The real cuDNN inside compiled plans. test_vendor_order.py has the same on the stand-in."""

import copy
import os
import subprocess
import sys

import pytest

import novatorch as nt
from novatorch import nn

STEPS = 10  # graphs are replayed from the fifth


def results_of(model, run, x):
    model.zero_grad()
    y = run(x)
    y.square().sum().backward()
    return [y.detach(), *(p.grad for p in model.parameters())]


def compare_with_the_cpu():
    nt.manual_seed(0)
    nt.backends.cudnn.allow_tf32 = False
    reference = nn.Sequential(
        *(nn.Tanh(), nn.Conv2d(16, 32, 3, padding=1), nn.GELU(), nn.Conv2d(32, 16, 3, stride=2))
    )
    model = copy.deepcopy(reference).cuda()
    compiled = nt.compile(model)
    for step in range(STEPS):
        x = nt.randn(8, 16, 20, 20)
        got, want = results_of(model, compiled, x.cuda()), results_of(reference, reference, x)
        for ours, theirs in zip(got, want, strict=True):
            assert (ours.cpu() - theirs).norm() <= 1e-4 * theirs.norm(), step


def test_replayed_steps_through_cudnn_are_the_cpus(gpu):
    if not nt.backends.cudnn.version():
        pytest.skip("needs cuDNN")
    forced = os.environ | {"NOVATORCH_CONV": "cudnn"}
    subprocess.run([sys.executable, __file__], env=forced, check=True, timeout=300)


if __name__ == "__main__":
    compare_with_the_cpu()
