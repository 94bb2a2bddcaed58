"""Policies that pick the modules to shard or to checkpoint. With `recurse`, one is asked whether to
look inside a module."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from novatorch import nn


def transformer_auto_wrap_policy(
    module: nn.Module, recurse: bool, nonwrapped_numel: int, transformer_layer_cls: Iterable[type]
) -> bool:
    """Picks the modules of those classes."""
    return recurse or isinstance(module, tuple(transformer_layer_cls))


def size_based_auto_wrap_policy(
    module: nn.Module, recurse: bool, nonwrapped_numel: int, min_num_params: int = 10**8
) -> bool:
    """Picks the modules with that many values outside of those picked already."""
    is_container = isinstance(module, nn.ModuleList | nn.ModuleDict)
    return nonwrapped_numel >= min_num_params and (recurse or not is_container)


def lambda_auto_wrap_policy(
    module: nn.Module, recurse: bool, nonwrapped_numel: int, lambda_fn: Callable[[nn.Module], bool]
) -> bool:
    """Picks the modules that the function does."""
    return recurse or lambda_fn(module)


def _or_policy(
    module: nn.Module, recurse: bool, nonwrapped_numel: int, policies: Iterable[Callable[..., bool]]
) -> bool:
    return any(
        policy(module=module, recurse=recurse, nonwrapped_numel=nonwrapped_numel)
        for policy in policies
    )
