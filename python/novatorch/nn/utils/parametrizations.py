"""Weight normalisation, spectral normalisation and orthogonal weights, as parametrizations."""

from __future__ import annotations

from typing import Any

import novatorch
from novatorch import _C, Tensor
from novatorch.nn.modules.module import Module
from novatorch.nn.parameter import is_lazy
from novatorch.nn.utils.parametrize import register_parametrization

_FIRST_ITERATIONS = 15  # PyTorch's


def _weight_of(module: Module, name: str) -> Tensor:
    if not isinstance(weight := getattr(module, name, None), Tensor):
        raise ValueError(f"{module._get_name()} has no parameter or buffer named '{name}'")
    if is_lazy(weight):
        raise ValueError(
            f"{module._get_name()} must not have uninitialized parameters; call it first"
        )
    return weight


def norm_except_dim(v: Tensor, dim: int | None) -> Tensor:
    """The norm of each slice along `dim`. As in PyTorch, None and -1 mean the whole tensor's."""
    if dim is None or dim == -1:
        return v.norm()
    others = [d for d in range(v.ndim) if d != dim % v.ndim]
    return v.norm(2, dim=others, keepdim=True) if others else v.abs()


class _WeightNorm(Module):
    def __init__(self, dim: int | None) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return weight_v * (weight_g / norm_except_dim(weight_v, self.dim))

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return norm_except_dim(weight, self.dim), weight


class _RenameOldKeys:
    """Lets the state of `nn.utils.weight_norm` load into the parametrized form."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, state: dict[str, Any], prefix: str, *unused: object) -> None:
        for number, part in enumerate("gv"):
            if (old := f"{prefix}{self.name}_{part}") in state:
                state[f"{prefix}parametrizations.{self.name}.original{number}"] = state.pop(old)


def weight_norm(module: Module, name: str = "weight", dim: int | None = 0) -> Module:
    """Train the weight as a length for each slice along `dim`, and a direction."""
    _weight_of(module, name)
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module._register_load_state_dict_pre_hook(_RenameOldKeys(name))
    return module


class PowerIteration:
    """Estimates a weight's largest singular value from two vectors that the caller keeps."""

    def __init__(self, module: Module, iterations: int, eps: float, dim: int | None) -> None:
        if iterations < 1:
            raise ValueError(f"n_power_iterations must be positive, not {iterations}")
        self.iterations, self.eps = iterations, eps
        # The outputs of a transposed convolution are its weight's second dimension.
        self.dim = int(getattr(module, "transposed", False)) if dim is None else dim

    def _matrix(self, weight: Tensor) -> Tensor:
        return weight.movedim(self.dim, 0).reshape(weight.shape[self.dim], -1)

    def _unit(self, x: Tensor) -> Tensor:
        return _C.normalize(x, 2, 0, self.eps)

    def start(self, weight: Tensor) -> list[Tensor]:
        """Random vectors u and v."""
        return [self._unit(weight.new_empty(size).normal_()) for size in self._matrix(weight).shape]

    def improve(self, weight: Tensor, u: Tensor, v: Tensor, v_first: bool) -> None:
        """Bring u and v nearer to the first singular vectors, in place."""
        matrix = self._matrix(weight.detach())
        if v_first:
            matrix, u, v = matrix.t(), v, u
        for _ in range(self.iterations):
            u.copy_(self._unit(matrix @ v))
            v.copy_(self._unit(matrix.t() @ u))

    def divide(self, weight: Tensor, u: Tensor, v: Tensor) -> Tensor:
        """The weight over the estimate."""
        # Copies, since a GAN calls its critic again, and so changes u and v, before `backward`.
        return weight / (u.clone() @ (self._matrix(weight) @ v.clone()))


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, power: PowerIteration) -> None:
        super().__init__()
        self.power = power
        if weight.ndim > 1:
            for name, vector in zip(("_u", "_v"), power.start(weight), strict=True):
                self.register_buffer(name, vector)
            for _ in range(_FIRST_ITERATIONS):
                power.improve(weight, self._u, self._v, v_first=False)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return _C.normalize(weight, 2, 0, self.power.eps)
        if self.training:
            self.power.improve(weight, self._u, self._v, v_first=False)
        return self.power.divide(weight, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: Module,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> Module:
    """Divide the weight by its largest singular value, whose estimate improves in training."""
    power = PowerIteration(module, n_power_iterations, eps, dim)
    return register_parametrization(module, name, _SpectralNorm(_weight_of(module, name), power))


class _Orthogonal(Module):
    """Maps a lower triangle to orthonormal columns, and multiplies `base` by those if there is one.
    A wide matrix is treated as its transpose."""

    def __init__(
        self, shape: tuple[int, ...], orthogonal_map: str, use_trivialization: bool
    ) -> None:
        super().__init__()
        self.shape = shape
        self.orthogonal_map = orthogonal_map
        if use_trivialization:
            self.register_buffer("base", None)

    def forward(self, x: Tensor) -> Tensor:
        rows, columns = x.shape[-2:]
        if rows < columns:
            return self.forward(x.mT).mT
        linalg = novatorch.linalg
        if self.orthogonal_map == "householder":
            below = x.tril(-1)
            signs = x.diagonal(0, -2, -1).int().unsqueeze(-2)  # which do not train
            q: Tensor = linalg.householder_product(below, 2 / (1 + below.square().sum(-2))) * signs
        else:
            lower = _C.pad(x.tril(), (0, rows - columns))
            skew = lower - lower.mH
            if self.orthogonal_map == "matrix_exp":
                q = linalg.matrix_exp(skew)[..., :columns]
            else:
                unit = _C.eye(rows, dtype=x.dtype, device=x.device)
                q = linalg.solve(unit - skew / 2, unit + skew / 2)[..., :columns]
        return self.base @ q if hasattr(self, "base") else q

    def right_inverse(self, q: Tensor) -> Tensor:
        if q.shape != self.shape:
            raise ValueError(f"got {list(q.shape)}; assign matrices of shape {list(self.shape)}")
        return self._invert_tall(q.mT).mT if q.size(-2) < q.size(-1) else self._invert_tall(q)

    def _invert_tall(self, q: Tensor) -> Tensor:
        rows, columns = q.shape[-2:]
        if hasattr(self, "base"):
            whole = _C.cat([q, q.new_empty(*q.shape[:-1], rows - columns).normal_()], -1)
            basis, upper = novatorch.linalg.qr(whole)
            self.base = basis * upper.diagonal(0, -2, -1).sgn().unsqueeze(-2)
            start = _C.zeros_like(q)
            start.diagonal(0, -2, -1).fill_(-1)  # each map takes this to the identity
            return start
        if self.orthogonal_map != "householder":
            raise NotImplementedError("assigning to this orthogonal map needs use_trivialization")
        packed, scales = q.geqrf()
        diagonal = packed.diagonal(0, -2, -1)
        diagonal.copy_(diagonal.sign() * (1 - 2 * (scales == 0)))
        result: Tensor = packed
        return result


def orthogonal(
    module: Module,
    name: str = "weight",
    orthogonal_map: str | None = None,
    *,
    use_trivialization: bool = True,
) -> Module:
    """Keep the weight's rows or columns orthonormal, by "matrix_exp", "cayley" or "householder"."""
    weight = _weight_of(module, name)
    if weight.ndim < 2:
        raise ValueError(f"orthogonal: got a {name} {list(weight.shape)}; pass matrices")
    if orthogonal_map is None:
        is_square = weight.shape[-2] == weight.shape[-1]
        orthogonal_map = "matrix_exp" if is_square or weight.is_complex() else "householder"
    maps = ["matrix_exp", "cayley", *([] if weight.is_complex() else ["householder"])]
    if orthogonal_map not in maps:
        raise ValueError(f"orthogonal: got the map {orthogonal_map!r}; pass one of {maps}")
    parametrization = _Orthogonal(weight.shape, orthogonal_map, use_trivialization)
    return register_parametrization(module, name, parametrization, unsafe=True)
