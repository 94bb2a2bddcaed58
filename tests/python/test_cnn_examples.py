"""The examples learn a toy task from files in the real formats: a bright band marks the class."""

import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).parents[2] / "examples"


def banded_images(count, channels, side):
    labels = np.arange(count, dtype=np.uint8) % 2
    images = np.random.default_rng(count).integers(0, 60, (count, channels, side, side), np.uint8)
    images[labels == 1, :, side // 4 : side // 2] += 190
    return images, labels


def last_accuracy(example, *arguments):
    command = [sys.executable, EXAMPLES / example, *arguments]
    run = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert run.returncode == 0, run.stderr
    return float(re.findall(r"test accuracy ([\d.]+)%", run.stdout)[-1])


def test_mnist_cnn_learns(tmp_path):
    for part, count in ("train", 16), ("t10k", 20):
        images, labels = banded_images(count, 1, 28)
        header = struct.pack(">4i", 2051, count, 28, 28)
        (tmp_path / f"{part}-images-idx3-ubyte").write_bytes(header + images.tobytes())
        header = struct.pack(">2i", 2049, count)
        (tmp_path / f"{part}-labels-idx1-ubyte").write_bytes(header + labels.tobytes())
    # An epoch is one step here, and batch norm needs dozens to forget its first statistics.
    assert last_accuracy("mnist_cnn.py", tmp_path, "--epochs=60") == 100


def test_cifar_resnet_learns(tmp_path):
    for name, count in ("data_batch_1.bin", 8), ("test_batch.bin", 10):
        images, labels = banded_images(count, 3, 32)
        records = np.column_stack([labels, images.reshape(count, -1)])
        (tmp_path / name).write_bytes(records.tobytes())
    assert last_accuracy("cifar_resnet.py", tmp_path, "--epochs=50", "--width=4") == 100
