"""Train ResNet-18 on CIFAR-10, in mixed precision on a GPU. Without one, an epoch takes minutes.

python examples/cifar_resnet.py [FOLDER] [--epochs N] [--width N]
"""

import argparse
import time

import novatorch
from novatorch import Tensor, nn, optim
from novatorch.data import CIFAR10Dataset, DataLoader
from novatorch.nn import functional as F

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", default="data", help="missing files are downloaded to it")
parser.add_argument("--epochs", type=int, default=30)
parser.add_argument("--width", type=int, default=64, help="the channels of the first stage")
arguments = parser.parse_args()


def conv_norm(inputs: int, outputs: int, size: int, stride: int) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first = conv_norm(inputs, outputs, 3, stride)
        self.second = conv_norm(outputs, outputs, 3, 1)
        self.skip = nn.Identity() if stride == 1 else conv_norm(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.second(F.relu(self.first(x))) + self.skip(x))


def resnet18(width: int) -> nn.Module:
    layers, inputs = [conv_norm(3, width, 3, 1), nn.ReLU()], width
    for stride in 1, 2, 2, 2:
        outputs = inputs * stride
        layers += [Residual(inputs, outputs, stride), Residual(outputs, outputs, 1)]
        inputs = outputs
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 10))


def augment(images: Tensor, shift: int = 4) -> Tensor:
    """Shifts each image at random and mirrors half of them, by one gather on the device."""
    count, side, here = len(images), images.shape[-1], images.device
    offsets = novatorch.randint(2 * shift + 1, (2, count, 1), device=here)
    rows, columns = offsets + novatorch.arange(side, device=here)
    columns = novatorch.where(novatorch.rand(count, 1, device=here) < 0.5, columns.flip(1), columns)
    padded = F.pad(images, (shift,) * 4, "reflect").permute(0, 2, 3, 1)
    each = novatorch.arange(count, device=here)[:, None, None]
    return padded[each, rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2)


device = "cuda" if novatorch.cuda.is_available() else "cpu"
has_bfloat16 = device == "cuda" and novatorch.cuda.get_device_capability() >= (8, 0)
print(f"device: {device}")
novatorch.manual_seed(0)
training_set = CIFAR10Dataset(arguments.folder, train=True, download=True)
test_set = CIFAR10Dataset(arguments.folder, train=False, download=True)
training = DataLoader(training_set, batch_size=256, shuffle=True, device_str=device)
test = DataLoader(test_set, batch_size=256, device_str=device)

model = resnet18(arguments.width).to(device, memory_format=novatorch.channels_last)
optimizer = optim.SGD(model.parameters(), lr=0.2, momentum=0.9, weight_decay=5e-4, nesterov=True)
schedule = optim.lr_scheduler.OneCycleLR(optimizer, 0.2, arguments.epochs * len(training))


@novatorch.compile
def classify(images: Tensor) -> Tensor:
    with novatorch.autocast(device, novatorch.bfloat16, enabled=has_bfloat16):
        logits: Tensor = model(images - 0.5)
    return logits.float()


for epoch in range(1, arguments.epochs + 1):
    start = time.perf_counter()
    model.train()
    for images, labels in training:
        optimizer.zero_grad()
        F.cross_entropy(classify(augment(images)), labels, label_smoothing=0.1).backward()
        optimizer.step()
        schedule.step()
    model.eval()
    with novatorch.no_grad():
        right = sum((classify(images).argmax(1) == labels).sum().item() for images, labels in test)
    seconds = time.perf_counter() - start
    print(f"epoch {epoch}: test accuracy {right / len(test_set):.2%}, {seconds:.1f} s", flush=True)
