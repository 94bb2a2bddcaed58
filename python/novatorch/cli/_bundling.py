"""One process of `novatorch deploy`: it compiles and exports one architecture's kernels."""

from __future__ import annotations

import itertools
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import novatorch
from novatorch import _C, Tensor
from novatorch.cuda import kernel_cache
from novatorch.onnx import Model


def _examples(
    model: Model, sizes: dict[str, list[int]], files: list[str]
) -> Iterator[list[Tensor]]:
    names = {size for port in model.inputs for size in port.shape or () if isinstance(size, str)}
    if unknown := sizes.keys() - names:
        raise ValueError(
            f"no input has a size named {min(unknown)!r}; the names are {sorted(names)}"
        )
    for file in files:
        tensors = novatorch.safetensors.load_file(file)
        if absent := [port.name for port in model.inputs if port.name not in tensors]:
            raise ValueError(f"{file} lacks the inputs {absent}")
        yield [tensors[port.name] for port in model.inputs]
    if files and not sizes:
        return
    if any(port.shape is None or None in port.shape for port in model.inputs):
        raise ValueError("an input has a size with no name; pass examples with --inputs")
    if missing := names - sizes.keys():
        example = " ".join(f"{name}=1,8" for name in sorted(missing))
        raise ValueError(f"name the sizes to run at, as in --size {example}")
    for values in itertools.product(*sizes.values()):
        chosen: dict[Any, Any] = dict(zip(sizes, values, strict=True))
        shapes: Any = (
            [chosen.get(size, size) for size in port.shape or ()] for port in model.inputs
        )
        yield [
            novatorch.ones(shape, dtype=port.dtype)
            for shape, port in zip(shapes, model.inputs, strict=True)
        ]


def bundle(
    path: str,
    folder: str,
    sizes: dict[str, list[int]],
    files: list[str],
    autocast: str | None,
    architecture: tuple[int, list[int]] | None,
) -> None:
    if architecture:
        _C._cuda_dry_run(*architecture)
    elif not novatorch.cuda.is_available():
        raise ValueError(
            "this machine has no usable GPU; name the other's architecture, as in --arch sm_86"
        )
    cards = []
    for index in range(len(architecture[1]) if architecture else 1):
        device = novatorch.device("cuda", index)
        model = novatorch.onnx.load(path, device)
        for inputs in _examples(model, sizes, files):
            dtype = getattr(novatorch, autocast or "float16")
            with novatorch.no_grad(), novatorch.autocast("cuda", dtype, enabled=bool(autocast)):
                for _ in range(2):  # the second run finds the casts of the weights made
                    novatorch.compiler.reset()
                    model(*inputs)
        novatorch.cuda.synchronize(device)
        target = _C._cuda_architecture(device)
        cards.append(
            f"{target}-{novatorch.cuda.get_device_properties(device).multi_processor_count}.card"
        )
    count = kernel_cache.export(folder)
    for name in cards:
        Path(folder, name).touch()
    print(f"{target}: {count} kernels")


if __name__ == "__main__":
    try:
        bundle(**json.load(sys.stdin))
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        cure = ". Its sizes depend on data, so leave --arch out, on a GPU of that kind"
        sys.exit(f"{error}{cure if 'a dry run computes none' in str(error) else ''}")
