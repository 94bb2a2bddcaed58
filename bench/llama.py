"""A Llama-style model as a PyTorch user writes it, for either framework and with no fused layer.

    FRAMEWORK=torch python bench/llama.py reduce-overhead

It has RMSNorm by hand, rotary positions, SwiGLU, and 12 heads that share 4 keys and values.
"""

import sys
from typing import Any

import scoreboard
from workloads import F, nn, torch

VOCABULARY, CONTEXT, BATCH = 32000, 1024, 32
WIDTH, HIDDEN, LAYERS, HEADS, SHARED_HEADS, DEPTH = 768, 2048, 12, 12, 4, 64
Module: Any = nn.Module


class RMSNorm(Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(WIDTH))

    def forward(self, x: Any) -> Any:
        wide = x.float()
        wide = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-5)
        return self.weight * wide.to(x.dtype)


def rotate(x: Any, cos: Any, sin: Any) -> Any:
    first, second = x.chunk(2, dim=-1)
    return x * cos + torch.cat((-second, first), dim=-1) * sin


def share(x: Any) -> Any:
    batch, _, time, _ = x.shape
    copies = x[:, :, None].expand(batch, SHARED_HEADS, HEADS // SHARED_HEADS, time, DEPTH)
    return copies.reshape(batch, HEADS, time, DEPTH)


class Block(Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = RMSNorm(), RMSNorm()
        self.query, self.out = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(2))
        self.key, self.value = (nn.Linear(WIDTH, SHARED_HEADS * DEPTH, False) for _ in range(2))
        self.gate, self.up = (nn.Linear(WIDTH, HIDDEN, bias=False) for _ in range(2))
        self.down = nn.Linear(HIDDEN, WIDTH, bias=False)

    def forward(self, x: Any, cos: Any, sin: Any) -> Any:
        batch, time, _ = x.shape
        h = self.norm1(x)
        q, k, v = (
            layer(h).view(batch, time, -1, DEPTH).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        q, k = rotate(q, cos, sin), rotate(k, cos, sin)
        mixed = F.scaled_dot_product_attention(q, share(k), share(v), is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).reshape(batch, time, WIDTH))
        h = self.norm2(x)
        return x + self.down(F.silu(self.gate(h)) * self.up(h))


class Llama(Module):
    def __init__(self) -> None:
        super().__init__()
        self.token = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))
        self.norm, self.head = RMSNorm(), nn.Linear(WIDTH, VOCABULARY, bias=False)
        rates = 10000.0 ** (-torch.arange(0, DEPTH, 2) / DEPTH)
        angles = torch.outer(torch.arange(CONTEXT).float(), rates).repeat(1, 2)
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())

    def forward(self, ids: Any, targets: Any) -> Any:
        x = self.token(ids)
        for block in self.blocks:
            x = block(x, self.cos, self.sin)
        logits = self.head(self.norm(x)).float()
        return F.cross_entropy(logits.flatten(0, 1), targets.flatten())


def workload() -> tuple[Any, tuple[Any, ...], int, str]:
    batch = tuple(scoreboard.randint(0, VOCABULARY, BATCH, CONTEXT) for _ in range(2))
    return Llama().cuda(), batch, BATCH * CONTEXT, "tokens/s"


if __name__ == "__main__":
    scoreboard.TRAINING["llama"] = workload
    scoreboard.train("llama", sys.argv[1] if len(sys.argv) > 1 else None)
