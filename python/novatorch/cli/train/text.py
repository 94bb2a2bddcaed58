"""Reading a text as people have it: in any common encoding, with any line ends."""

from __future__ import annotations

import codecs
import re
import sys
import unicodedata
from pathlib import Path

from novatorch.cli import CommandError

MAX_BYTES = 256 << 20
MIN_CHARACTERS = 500
_SAMPLE = 1 << 16  # bytes or characters that a guess looks at

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_OTHER_FILES = {
    b"\x1f\x8b": "compressed with gzip; unpack it first",
    b"PK\x03\x04": "a zip archive or an office document; unpack it, or save it as plain text",
    b"%PDF-": "a PDF; save it as plain text",
}
_LINE_ENDS = re.compile(r"\r\r?\n|\r")  # a CRLF file that was converted twice has CR CR LF
_CONTROLS = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f\x7f]")


def builtin_text() -> str:
    """The English of Python's `help`. Topics repeat paragraphs, which would flatter validation."""
    try:
        from pydoc_data.topics import topics
    except ImportError:
        raise CommandError("this Python comes without its help texts; name a text file") from None
    paragraphs = dict.fromkeys(part for topic in topics.values() for part in topic.split("\n\n"))
    return "\n\n".join(paragraphs)


def _looks_binary(text: str) -> bool:
    sample = text[:_SAMPLE]
    return len(_CONTROLS.findall(sample)) > len(sample) / 100


def _unmarked_wide_encoding(data: bytes) -> str | None:
    """UTF-16 or UTF-32, if the data has spaces and line ends as one of them writes those."""
    for encoding in "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be":
        sample = data[:_SAMPLE].decode(encoding, "replace")
        is_clean = "\ufffd" not in sample[:-1] and not _looks_binary(sample)
        if is_clean and sum(map(sample.count, " \r\n")) > len(sample) / 1000:
            return encoding
    return None


def _decode_damaged(data: bytes, path: Path, error: UnicodeDecodeError) -> str:
    """A text that is not clean in the encoding that it seemed to have."""
    text = data.decode(error.encoding, "replace")
    bad, beyond_ascii = text.count("\ufffd"), len(text) - len(text.encode("ascii", "ignore"))
    if error.encoding != "utf-8" or bad <= beyond_ascii / 20:
        note = f"has {bad} damaged characters, which are left out"
        text = text.replace("\ufffd", "")
    elif beyond_ascii <= len(text) / 5:  # in another script nearly every letter would be
        note = "is not UTF-8, and is read as Windows-1252; if that is wrong, pass --encoding"
        text = data.decode("cp1252", "replace")
    else:
        raise CommandError(
            f"{path} is not UTF-8, from byte {error.start} on; "
            "name its encoding, such as --encoding cp1251, gbk or shift_jis"
        )
    print(f"note: {path} {note}", file=sys.stderr)
    return text


def _decode(data: bytes, path: Path, encoding: str | None) -> str:
    if encoding:
        try:
            return data.decode(encoding)
        except (LookupError, UnicodeError) as error:
            raise CommandError(f"cannot read {path} as {encoding}: {error}") from None
    for start, kind in _OTHER_FILES.items():
        if data.startswith(start):
            raise CommandError(f"{path} is {kind}")
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), None)
    encoding = encoding or _unmarked_wide_encoding(data) or "utf-8"
    if _looks_binary(data[: 4 * _SAMPLE].decode(encoding, "replace").rstrip("\0\x1a")):
        raise CommandError(f"{path} is a binary file, not text")
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        return _decode_damaged(data, path, error)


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
