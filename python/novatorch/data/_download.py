"""Downloads that are checked, and that appear whole or not at all."""

from __future__ import annotations

import contextlib
import filecmp
import hashlib
import itertools
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

_TIMEOUT_SECONDS = 30  # of silence, not of the whole download


class DownloadError(OSError):
    """A file could not be downloaded."""


@contextlib.contextmanager
def written_whole(path: Path) -> Iterator[IO[bytes]]:
    """Write beside `path` and rename at the end. Another file of that name is kept, renamed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.part")
    try:
        with partial.open("xb") as file:
            yield file
        if path.exists() and not filecmp.cmp(path, partial, shallow=False):
            names = (path.with_name(f"{path.name}.old{n or ''}") for n in itertools.count())
            path.rename(next(name for name in names if not name.exists()))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _fetch(url: str, path: Path, checksum: str, algorithm: str, shown: bool) -> None:
    import urllib.request  # these two are slow to import, and seldom needed

    from tqdm import tqdm

    digest = hashlib.new(algorithm, usedforsecurity=False)
    with (
        urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as reply,
        written_whole(path) as file,
    ):
        length = reply.headers.get("Content-Length", "")
        total = int(length) if length.isdigit() else None
        with tqdm(
            desc=path.name, total=total, unit="B", unit_scale=True, disable=not shown
        ) as progress:
            while part := reply.read(2**16):
                file.write(part)
                digest.update(part)
                progress.update(len(part))
        if total and file.tell() < total:
            raise OSError(f"the connection closed after {file.tell()} of {total} bytes")
        if not (found := digest.hexdigest()).startswith(checksum):
            raise OSError(
                f"its {algorithm.upper()} checksum is {found}, not the official {checksum}"
            )


def download(
    urls: Sequence[str], path: Path, checksum: str, algorithm: str = "md5", progress: bool = True
) -> None:
    """Save the first of `urls` whose checksum starts so."""
    from http.client import HTTPException

    failures = []
    for url in urls:
        try:
            return _fetch(url, path, checksum, algorithm, progress)
        except (OSError, HTTPException) as error:
            failures.append(f"{url}: {getattr(error, 'reason', None) or error}")
    raise DownloadError(
        f"could not download {path.name} ({'; '.join(failures)}). "
        f"Try again, or fetch it some other way and put it in {path.parent}"
    )
