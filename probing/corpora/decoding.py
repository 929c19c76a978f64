"""Turns a stream of bytes, compressed or not, into lines of text."""

from __future__ import annotations

import codecs
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

from charset_normalizer import from_bytes
from xopen import xopen

from baselines.errors import UserError
from probing.corpora.faults import MAX_LINE

_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8": (codecs.BOM_UTF8,),
}
_UNDECODED = re.compile("[\udc80-\udcff]")
_ADVICE = "Name its encoding, as in --encoding cp1252"


class NotText(UserError):
    """A file that is no text in any encoding, such as a picture."""


class Nameless(io.BufferedReader):
    """A stream that xopen judges by its content. Browsers unpack a `.gz` and keep its name."""

    name = None


def check_encoding(encoding: str | None) -> None:
    """Refuse a name that is no text encoding."""
    try:
        "a".encode("utf-8" if encoding is None else encoding)
    except (LookupError, UnicodeError):
        raise UserError(f"unknown encoding {encoding!r}. Try utf-8, cp1252, latin-1 or gb18030") from None


def decoded_lines(opener: Callable[[], Any], name: str, encoding: str | None) -> Iterator[str]:
    """Each line with its end, as soon as it has arrived."""
    try:
        with ExitStack() as stack:
            stream: Any = xopen(stack.enter_context(opener()), "rb", threads=0)
            encoding = _encoding(stream.peek(1 << 12), name, encoding)
            text = io.TextIOWrapper(stream, encoding, "surrogateescape", newline="")
            # Standard input is not ours to close.
            stack.callback(lambda: text.closed or text.detach())
            for number, line in enumerate(iter(partial(text.readline, MAX_LINE + 1), ""), 1):
                if "\0" in line:
                    raise NotText(f"{name} is not a text file: it holds zero bytes")
                if len(line) > MAX_LINE:
                    cause = f"the line is longer than the limit of {MAX_LINE:,} characters"
                    raise UserError(f"{name}, line {number}: {cause}")
                if not line.isascii() and (byte := _UNDECODED.search(line)):
                    cause = f"the text is not {encoding} (byte 0x{ord(byte[0]) & 0xFF:02x})"
                    raise UserError(f"{name}, line {number}: {cause}. {_ADVICE}")
                # Joined files have marks in the middle.
                yield line.lstrip("\ufeff")
    except UnicodeError:
        raise UserError(f"{name}: the text is not {encoding}. {_ADVICE}") from None
    except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        if getattr(error, "errno", None):
            raise
        raise UserError(f"{name}: the archive is damaged or cut short ({error})") from None


def without_ends(lines: Iterable[str]) -> Iterator[str]:
    r"""Lines less their ends, of which `\r\r\n` is one, and less the Ctrl-Z that ends a DOS file."""
    returns = 0
    for line in lines:
        if returns and line in ("\r", "\r\n"):
            returns = returns + 1 if line == "\r" else 0
            continue
        yield from [""] * (returns - 1)
        returns = int(line.endswith("\r"))
        yield line.rstrip("\r\n").rstrip("\x1a")
    yield from [""] * (returns - 1)


def _encoding(head: bytes, name: str, given: str | None) -> str:
    if head[257:262] == b"ustar" and b"\0" in head[:257]:
        raise NotText(f"{name} is a tar archive. Unpack it, and give the folder")
    if marked := next((encoding for encoding, marks in _MARKS.items() if head.startswith(marks)), None):
        return marked
    encoding = codecs.lookup(given or "utf-8").name
    # Without many zero bytes to go by, the library takes some cp1252 for UTF-16.
    unmarked = (given is None or encoding == "utf-16") and 8 * head.count(0) > len(head)
    if unmarked and (found := from_bytes(head[:1024], cp_isolation=["utf_16_le", "utf_16_be"]).best()):
        return found.encoding
    if b"\0" in head and not encoding.startswith(("utf-16", "utf-32")):
        raise NotText(f"{name} is not a text file: it holds zero bytes")
    return f"{encoding}-le" if encoding in _MARKS and encoding != "utf-8" else encoding
