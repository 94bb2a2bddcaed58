"""A vendor's library runs after the launches that came before it, even those that were put off."""

import os
import re
import subprocess

from standin import ROOT, output_of

# A cuDNN whose convolution copies 16 floats, in the order of its stream.
WORKING_PART = """
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
typedef void *p;
typedef struct { int algorithm, status; float time; size_t bytes; int repeats, rest[4]; } choice;
static p stream;
size_t cudnnGetCudartVersion(void) { return 11080; }
size_t cudnnGetVersion(void) { return 90100; }
int cudnnSetStream(p handle, p given) { stream = given; return 0; }
int cudnnGetConvolutionForwardAlgorithm_v7(p h, p x, p w, p c, p y, int most, int *n, choice *to) {
    *n = 1, *to = (choice){.repeats = 1};
    return 0;
}
int cudnnConvolutionForward(p h, p a, p xs, p x, p ws, p w, p c, int algorithm, p work,
                            size_t bytes, p b, p ys, p y) {
    p driver = dlopen(getenv("NOVATORCH_DRIVER"), RTLD_NOW);
    int (*copy)(p, p, size_t, p) = dlsym(driver, "cuMemcpyDtoDAsync_v2");
    puts("cudnn");
    return copy(y, x, 64, stream);
}
"""
PROGRAM = """
import novatorch as nt
weight = nt.ones(1, 1, 1, 1).cuda()
layer = nt.compile(lambda x: nt.conv2d(2 * x + 1, weight))
print([layer(nt.full((1, 1, 4, 4), float(n)).cuda()).cpu().max().item() for n in range(5)])
"""


def test_cudnn_follows_the_launches_of_a_replayed_plan(tmp_path):
    names = re.findall(r"^ +X\((\w+),", (ROOT / "src/cuda/conv/cudnn.c").read_text(), re.M)
    idle = [
        f"int cudnn{n}(void) {{ return 0; }}" for n in names if f"cudnn{n}(" not in WORKING_PART
    ]
    library = tmp_path / "nvidia/cudnn/lib/libcudnn.so.9"
    library.parent.mkdir(parents=True)
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library, "-ldl"]
    subprocess.run(command, input="\n".join([WORKING_PART, *idle]), text=True, check=True)
    output = output_of(
        *("-c", PROGRAM),
        PYTHONPATH=os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")]),
        NOVATORCH_VENDOR=1,
        NOVATORCH_CONV="cudnn",
    )
    assert output.count("cudnn") >= 5
    assert "[1.0, 3.0, 5.0, 7.0, 9.0]" in output
