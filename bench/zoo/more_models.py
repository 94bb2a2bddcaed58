"""Models of other kinds than the zoo's, written as their authors' public code usually is."""

import math

import torch
import torch.nn.functional as F
from models import Entry, Recurrent, Task, classify, from_timm, language, n, randint, randn
from torch import Tensor, nn


class PlainAttention(nn.Module):
    """A pre-norm block whose attention is written out by hand."""

    def __init__(self, width: int, length: int) -> None:
        super().__init__()
        self.norm, self.qkv = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.register_buffer("seen", torch.ones(length, length).tril())

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (
            t.unflatten(2, (-1, 64)).transpose(1, 2) for t in self.qkv(self.norm(x)).chunk(3, 2)
        )
        scores = (q @ k.transpose(2, 3) / 8).masked_fill(self.seen == 0, -math.inf)
        x = x + self.out((scores.softmax(-1) @ v).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def plain_gpt() -> Entry:
    width, length, vocab = n(512, 64), n(512, 16), n(8192, 99)
    blocks = [PlainAttention(width, length) for _ in range(n(6, 1))]
    net = nn.Sequential(nn.Embedding(vocab, width), *blocks, nn.Linear(width, vocab))
    return Task(net, classify), (randint(vocab, n(32), length), randint(vocab, n(32), length))


def nerf() -> Entry:
    """Sines of positions, a deep thin MLP, and compositing along rays."""
    layers = [m for width in (60, *[256] * 6) for m in (nn.Linear(width, 256), nn.ReLU())]

    def loss(net: nn.Module, points: Tensor, colours: Tensor) -> Tensor:
        angles = (points[..., None] * 2 ** torch.arange(10, device=points.device)).flatten(-2)
        out = net(torch.cat((angles.sin(), angles.cos()), -1)).float()
        opacity = 1 - (-F.softplus(out[..., 3]) * 0.05).exp()
        reaching = F.pad(1 - opacity + 1e-10, (1, 0), value=1.0).cumprod(1)[:, :-1]
        return F.mse_loss(
            ((opacity * reaching)[..., None] * out[..., :3].sigmoid()).sum(1), colours
        )

    task = Task(nn.Sequential(*layers, nn.Linear(256, 4)), loss)
    return task, (randn(n(4096), n(128, 8), 3), randn(n(4096), 3))


def autoencoder() -> Entry:
    """Strided and transposed convolutions, as in a DCGAN."""
    widths = [3, 64, 128, 256, 512]
    layers: list[nn.Module] = []
    for kind, sizes in (nn.Conv2d, widths), (nn.ConvTranspose2d, widths[::-1]):
        for at in range(4):
            layers += [kind(sizes[at], sizes[at + 1], 4, 2, 1), nn.BatchNorm2d(sizes[at + 1])]
            layers.append(nn.LeakyReLU(0.2))
    task = Task(nn.Sequential(*layers[:-2]), lambda net, x: F.l1_loss(net(x).tanh(), x))
    return task, (randn(n(256), 3, n(64, 16), n(64, 16)),)


def volume() -> Entry:
    """Segmentation of 3D scans, with instance norm."""
    layers: list[nn.Module] = []
    for inputs, outputs in (1, 32), (32, 32), (32, 64), (64, 64):
        layers += [nn.Conv3d(inputs, outputs, 3, padding=1, bias=False)]
        layers += [nn.InstanceNorm3d(outputs, affine=True), nn.LeakyReLU()]
    net, side = nn.Sequential(*layers, nn.Conv3d(64, 4, 1)), n(64, 4)
    task = Task(net, lambda net, x, labels: F.cross_entropy(net(x), labels))
    return task, (randn(2, 1, side, side, side), randint(4, 2, side, side, side))


class Gated(nn.Module):
    def __init__(self, dilation: int) -> None:
        super().__init__()
        self.wide, self.back = nn.Conv1d(128, 256, 2, dilation=dilation), nn.Conv1d(128, 128, 1)

    def forward(self, x: Tensor) -> Tensor:
        signal, gate = self.wide(F.pad(x, (self.wide.dilation[0], 0))).chunk(2, 1)
        return x + self.back(signal.tanh() * gate.sigmoid())


def wavenet() -> Entry:
    blocks = [Gated(2 ** (at % 8)) for at in range(n(16))]
    net = nn.Sequential(nn.Conv1d(1, 128, 1), *blocks, nn.Conv1d(128, 256, 1))
    task = Task(net, lambda net, x, labels: F.cross_entropy(net(x), labels))
    return task, (randn(n(16), 1, n(8000, 32)), randint(256, n(16), n(8000, 32)))


class Spectral(nn.Module):
    """A layer of a Fourier neural operator."""

    def __init__(self, width: int, modes: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(width, width, modes, modes, 2))
        self.local = nn.Conv2d(width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        modes = self.weight.shape[2]
        low = torch.fft.rfft2(x)[..., :modes, :modes]
        mixed = torch.einsum("bixy,ioxy->boxy", low, torch.view_as_complex(self.weight))
        return F.gelu(torch.fft.irfft2(mixed, x.shape[2:]) + self.local(x))


def fourier() -> Entry:
    layers = [Spectral(32, n(16)) for _ in range(4)]
    net, side = nn.Sequential(nn.Conv2d(3, 32, 1), *layers, nn.Conv2d(32, 1, 1)), n(128, 8)
    task = Task(net, lambda net, x, y: F.mse_loss(net(x), y), amp=False)
    return task, (randn(n(32), 3, side, side), randn(n(32), 1, side, side))


MODELS = {
    "densenet": lambda: from_timm("densenet121", 64),
    "regnet": lambda: from_timm("regnety_032", 64),
    "mobilenet": lambda: from_timm("mobilenetv3_large_100"),
    "mixer": lambda: from_timm("mixer_b16_224", 64),
    "plain-gpt": plain_gpt,
    "nerf": nerf,
    "autoencoder": autoencoder,
    "volume": volume,
    "wavenet": wavenet,
    "fourier": fourier,
    "gru": lambda: language(Recurrent(nn.GRU, 1000, n(512, 16), bidirectional=True), 64, 200),
}
