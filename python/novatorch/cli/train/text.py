"""Reading a text as people have it: in any common encoding, with any line ends."""

from __future__ import annotations

import re
import sys
import unicodedata
from pathlib import Path

from novatorch.cli import CommandError

MAX_BYTES = 256 << 20
MIN_CHARACTERS = 500
# Other old encodings are too alike to tell apart, so the user names those.
_RECOGNISED = [
    "utf_8",
    *(f"utf_{n}{end}" for n in (16, 32) for end in ("", "_le", "_be")),
    "cp1252",
]
_LINE_ENDS = re.compile(r"\r\r?\n|\r")  # a CRLF file that was converted twice has CR CR LF


def builtin_text() -> str:
    """The English of Python's `help`. Topics repeat paragraphs, which would flatter validation."""
    try:
        from pydoc_data.topics import topics
    except ImportError:
        raise CommandError("this Python comes without its help texts; name a text file") from None
    paragraphs = dict.fromkeys(part for topic in topics.values() for part in topic.split("\n\n"))
    return "\n\n".join(paragraphs)


def _decode(data: bytes, path: Path, encoding: str | None) -> str:
    if encoding:
        try:
            return data.decode(encoding)
        except (LookupError, UnicodeError) as error:
            raise CommandError(f"cannot read {path} as {encoding}: {error}") from None
    from charset_normalizer import from_bytes  # here, so that the other commands start sooner

    matches = from_bytes(data, cp_isolation=_RECOGNISED, preemptive_behaviour=False)
    # Nearly any bytes are valid Windows-1252, so it counts only if nothing else fits.
    found = min(matches, key=lambda match: match.encoding == "cp1252", default=None)
    if found is None:
        raise CommandError(
            f"{path} is binary, damaged, or not in UTF-8, UTF-16, UTF-32 or Windows-1252; if it is "
            "plain text, name its encoding, such as --encoding cp1251, gbk or shift_jis"
        )
    if found.encoding == "cp1252" and not data.isascii():
        note = "is read as Windows-1252; if that is wrong, pass --encoding"
        print(f"note: {path} {note}", file=sys.stderr)
    return str(found)


def read_text(path: Path, encoding: str | None = None) -> str:
    """A file's text, composed (NFC), with no byte order mark and with LF as its line end."""
    try:
        with path.open("rb") as file:
            size = path.stat().st_size  # a pipe has none
            data = b"" if size > MAX_BYTES else file.read(-1 if size else MAX_BYTES + 1)
    except OSError as error:
        raise CommandError(f"cannot read {path}: {error.strerror}") from None
    if max(size, len(data)) > MAX_BYTES:
        raise CommandError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB; use a part of it")
    text = _decode(data, path, encoding).replace("\ufeff", "").rstrip("\0\x1a")
    text = unicodedata.normalize("NFC", _LINE_ENDS.sub("\n", text))
    if not text.strip():
        raise CommandError(f"{path} is empty")
    if len(text) < MIN_CHARACTERS:
        raise CommandError(
            f"{path} is too short: it has {len(text)} characters, and training needs "
            f"{MIN_CHARACTERS}"
        )
    return text
