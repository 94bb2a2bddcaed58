"""Train a small convolutional network on MNIST, to over 99% of the test digits in five epochs.

python examples/mnist_cnn.py [FOLDER] [--epochs N]
"""

import argparse
import time

import novatorch
from novatorch import nn, optim
from novatorch.data import DataLoader, MNISTDataset
from novatorch.nn import functional as F

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", default="data", help="missing files are downloaded to it")
parser.add_argument("--epochs", type=int, default=5)
arguments = parser.parse_args()

device = "cuda" if novatorch.cuda.is_available() else "cpu"
print(f"device: {device}")
novatorch.manual_seed(0)
training_set = MNISTDataset(arguments.folder, train=True, download=True)
test_set = MNISTDataset(arguments.folder, train=False, download=True)
training = DataLoader(training_set, batch_size=128, shuffle=True, device_str=device)
test = DataLoader(test_set, batch_size=500, device_str=device)


def stage(inputs: int, outputs: int) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))


head = nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)
model = novatorch.compile(nn.Sequential(stage(1, 32), stage(32, 64), *head))
model.to(device, memory_format=novatorch.channels_last)
optimizer = optim.AdamW(model.parameters(), weight_decay=0.05)
schedule = optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, arguments.epochs * len(training))

for epoch in range(1, arguments.epochs + 1):
    start = time.perf_counter()
    model.train()
    for images, labels in training:
        optimizer.zero_grad()
        F.cross_entropy(model(images), labels).backward()
        optimizer.step()
        schedule.step()
    model.eval()
    with novatorch.no_grad():
        right = sum((model(images).argmax(1) == labels).sum().item() for images, labels in test)
    seconds = time.perf_counter() - start
    print(f"epoch {epoch}: test accuracy {right / len(test_set):.2%}, {seconds:.1f} s", flush=True)
