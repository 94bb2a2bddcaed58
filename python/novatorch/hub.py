"""Published weights, downloaded once into PyTorch's cache folder. No fetched code is run."""

from __future__ import annotations

import os
import re
import runpy
import sys
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlparse

from tqdm import tqdm  # noqa: F401 (programs take it from here)

from novatorch.data._download import download
from novatorch.serialization import load as _load

__all__ = ["download_url_to_file", "get_dir", "load", "load_state_dict_from_url", "set_dir"]

HASH_REGEX = re.compile(r"-([a-f0-9]*)\.")  # as in resnet18-f37072fd.pth
_chosen_folder: str | None = None


def get_dir() -> str:
    """The cache: that of `set_dir`, or `hub` in $TORCH_HOME, by default ~/.cache/torch."""
    cache = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "torch")
    home = os.environ.get("TORCH_HOME") or cache
    return os.path.expanduser(_chosen_folder or os.path.join(home, "hub"))


def set_dir(d: str | os.PathLike[str]) -> None:
    """Choose the cache folder."""
    global _chosen_folder
    _chosen_folder = os.fspath(d)


def download_url_to_file(
    url: str, dst: str | os.PathLike[str], hash_prefix: str | None = None, progress: bool = True
) -> None:
    """The file appears only when it is whole, and its SHA-256 starts with `hash_prefix`."""
    download([url], Path(dst).expanduser(), hash_prefix or "", "sha256", progress)


def load(
    repo_or_dir: str | os.PathLike[str],
    model: str,
    *args: Any,
    source: str = "github",
    trust_repo: Any = None,
    force_reload: bool = False,
    verbose: bool = True,
    skip_validation: bool = False,
    **kwargs: Any,
) -> Any:
    """A model of "pytorch/vision", which is built in, or of the `hubconf.py` in a local folder.

    Nothing is fetched, so the arguments about fetching have nothing to act on.
    """
    if source == "github" and str(repo_or_dir).partition(":")[0] == "pytorch/vision":
        from novatorch.vision import models

        return models.get_model(model, *args, **kwargs)
    if source != "local":
        raise NotImplementedError(
            f"hub.load runs no fetched code. Clone {repo_or_dir}, and pass its folder with "
            "source='local'"
        )
    folder = os.path.abspath(os.path.expanduser(repo_or_dir))
    sys.path.insert(0, folder)
    try:
        build = runpy.run_path(os.path.join(folder, "hubconf.py")).get(model)
        if not callable(build):
            raise RuntimeError(f"hub.load: the hubconf.py of {folder} has no function {model!r}")
        return build(*args, **kwargs)
    finally:
        sys.path.remove(folder)


def load_state_dict_from_url(
    url: str,
    model_dir: str | os.PathLike[str] | None = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = False,
) -> Any:
    """Load a checkpoint from the cache, or fetch it first. `check_hash` takes it from the name."""
    name = file_name or PurePosixPath(urlparse(url).path).name
    path = Path(model_dir or Path(get_dir(), "checkpoints"), name)
    if not path.exists():
        in_name = HASH_REGEX.search(name) if check_hash else None
        download_url_to_file(url, path, in_name and in_name[1], progress)
    return _load(path, map_location, weights_only=weights_only)
