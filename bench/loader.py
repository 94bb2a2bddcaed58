"""Time data loading: prefetching to the GPU, and per-image transforms against torchvision.

    python bench/loader.py prefetch MNIST_FOLDER
    python bench/loader.py transforms CIFAR10_FOLDER [--workers N]

`prefetch` compares an epoch of the small CNN with the same steps on a batch that is already on the
GPU. `transforms` times an epoch of loading alone, with the usual CIFAR-10 augmentation. A time is
the median of the epochs after the first. The exit status is 1 if the target is missed.
"""

from __future__ import annotations

import argparse
import importlib
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

PREFETCH_TARGET = 1.15


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def compare_prefetch(options: argparse.Namespace) -> bool:
    from workloads import digits_cnn

    import novatorch
    from novatorch.data import DataLoader, MNISTDataset

    model = digits_cnn().cuda()
    optimizer = novatorch.optim.AdamW(model.parameters())
    loader: DataLoader[Any] = DataLoader(
        MNISTDataset(options.folder), 64, shuffle=True, drop_last=True, device_str="cuda"
    )
    resident = [next(iter(loader))] * len(loader)

    def epoch(batches: Iterable[Any]) -> None:
        for images, labels in batches:
            optimizer.zero_grad()
            model(images, labels).backward()
            optimizer.step()
        novatorch.cuda.synchronize()

    pairs = [
        (seconds_of(lambda: epoch(loader)), seconds_of(lambda: epoch(resident)))
        for _ in range(1 + options.epochs)
    ]
    loaded, still = map(statistics.median, zip(*pairs[1:], strict=True))
    print(
        f"prefetch: {loaded:.3f} s an epoch, {still:.3f} s on a resident batch: "
        f"{loaded / still:.2f}x the time (target {PREFETCH_TARGET}x)"
    )
    return bool(loaded <= PREFETCH_TARGET * still)


def time_transforms(options: argparse.Namespace) -> float:
    from novatorch.vision.datasets import CIFAR10

    framework = importlib.import_module(options.measure)
    vision = "torchvision" if options.measure == "torch" else "novatorch.vision"
    transforms = importlib.import_module(f"{vision}.transforms")
    augment = [
        transforms.RandomCrop(32, padding=4),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize((0.49, 0.48, 0.45), (0.25, 0.24, 0.26)),
    ]
    dataset = CIFAR10(options.folder, transform=transforms.Compose(augment))
    if options.measure == "torch":
        # torchvision reads only the complete Python batches, so it is handed the same pixels.
        kind = importlib.import_module("torchvision.datasets").CIFAR10
        attributes, dataset = vars(dataset), kind.__new__(kind)
        vars(dataset).update(attributes)
    loader = framework.utils.data.DataLoader(
        dataset, 128, shuffle=True, num_workers=options.workers
    )
    times = [seconds_of(lambda: sum(1 for _ in loader)) for _ in range(1 + options.epochs)]
    return len(dataset) / statistics.median(times[1:])


def compare_transforms(options: argparse.Namespace) -> bool:
    ours, theirs = (
        float(subprocess.check_output([sys.executable, *sys.argv, f"--measure={framework}"]))
        for framework in ("novatorch", "torch")
    )
    print(
        f"transforms, {options.workers} workers: {ours:.0f} images/s, "
        f"PyTorch and torchvision {theirs:.0f}: {ours / theirs:.2f}x (target 1x)"
    )
    return ours >= theirs


def main() -> None:
    comparisons = {"prefetch": compare_prefetch, "transforms": compare_transforms}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", choices=comparisons)
    parser.add_argument("folder", help="where the data set's files are")
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    os.environ["FRAMEWORK"] = "novatorch"
    if options.measure:
        print(time_transforms(options))
    else:
        sys.exit(not comparisons[options.work](options))


if __name__ == "__main__":
    main()
