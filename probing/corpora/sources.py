"""Finds and decodes the text in files, folders, globs, archives and standard input, for every reader."""

from __future__ import annotations

import bz2
import codecs
import glob
import gzip
import io
import lzma
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from baselines.errors import UserError

Source = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

STANDARD_INPUT = "-"
_PACKED = re.compile(r"\.(gz|bz2|xz|zip)$", re.I)
_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh91AY": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
# UTF-32's little-endian mark starts with UTF-16's, so it goes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_LINE_END = re.compile(r"\r*\n|\r")
_NOTES = re.compile(r"(README|LICEN[CS]E|COPYING|CHANGELOG|CITATION)([-_.].*)?", re.I)
_CLUTTER = re.compile(
    r"\..*|__MACOSX|__pycache__|Icon\r?|Thumbs\.db|desktop\.ini|#.*#|.*~|.*\.(bak|orig|md|pdf|log)|"
    + _NOTES.pattern,
    re.I | re.S,
)


class NotText(UserError):
    """A file that is no text in any encoding, such as a picture."""


@dataclass(frozen=True)
class TextFile:
    """One file, not yet opened.

    Attributes:
        name: what messages call it.
        parts: its path from the folder or archive that the user named, ending in its own name.
        named: whether the user named this very file, as opposed to something that holds it.
    """

    name: str
    parts: tuple[str, ...]
    named: bool
    opener: Callable[[], Any]
    encoding: str | None = None

    @property
    def basename(self) -> str:
        """Its own name, less any `.gz`."""
        return without_packing(self.parts[-1])

    def lines(self) -> Iterator[str]:
        """Its lines, without their ends or byte-order marks, each as soon as it has arrived."""
        try:
            with ExitStack() as stack:
                stream = stack.enter_context(self.opener())
                for magic, unpack in _UNPACKERS.items():
                    if stream.peek(len(magic)).startswith(magic):
                        stream = stack.enter_context(unpack(stream))
                        break
                for line in self._decode(stream):
                    # Joined files have marks in the middle, and DOS ends a file with Ctrl-Z.
                    yield line.lstrip("\ufeff").rstrip("\x1a")
        except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile, zipfile.BadZipFile) as error:
            raise UserError(f"{self.name}: the archive is damaged or cut short ({error})") from None

    def _decode(self, stream: io.BufferedIOBase) -> Iterator[str]:
        chunk = stream.read1(1 << 16)
        if chunk[257:262] == b"ustar" and b"\0" in chunk[:257]:
            raise NotText(f"{self.name} is a tar archive. Unpack it, and give the folder")
        encoding = _encoding_of(chunk, self.encoding)
        decoder = codecs.getincrementaldecoder(encoding)()
        done = 0
        unfinished: list[str] = []
        returns = ""
        while True:
            if b"\0" in chunk and not encoding.startswith(("utf-16", "utf-32")):
                raise NotText(f"{self.name} is not a text file: it holds zero bytes")
            try:
                text = returns + decoder.decode(chunk, final=not chunk)
            except UnicodeDecodeError as error:
                before = returns + error.object[: error.start].decode(encoding, "replace")
                raise UserError(
                    f"{self.name}, line {done + len(_LINE_END.split(before))}: the text is not {encoding} "
                    f"(byte 0x{error.object[error.start]:02x}). Name its encoding, as in --encoding cp1252"
                ) from None
            # A carriage return at the end of a chunk may be half of a line end.
            whole = text.rstrip("\r") if chunk else text
            returns = text[len(whole) :]
            *lines, rest = _LINE_END.split(whole) if "\r" in whole else whole.split("\n")
            if lines:
                lines[0] = "".join(unfinished) + lines[0]
                unfinished.clear()
                done += len(lines)
                yield from lines
            unfinished.append(rest)
            if not chunk:
                break
            chunk = stream.read1(1 << 16)
        if last := "".join(unfinished):
            yield last


def text_files(source: Source, encoding: str | None = None) -> list[TextFile]:
    """Every file in `source`, each once, with a folder's or archive's files in order of name.

    Args:
        source: a file, folder, glob or archive, `-` for standard input, or several of these.
        encoding: of files without a byte-order mark. By default UTF-8, or UTF-16 where it plainly is that.
    """
    if encoding is not None:
        try:
            "a".encode(encoding)
        except (LookupError, UnicodeError):
            raise UserError(f"unknown encoding {encoding!r}. Try utf-8, cp1252, latin-1 or gb18030") from None
    given = as_paths(source)
    if not given:
        raise UserError("no file was given")
    matched = {pattern: matches(pattern) for pattern in given if pattern != STANDARD_INPUT}
    paths = {Path(os.path.abspath(path)) for found in matched.values() for path in found}
    above = Path(os.path.commonpath(paths)) if len(paths) > 1 else None
    files: dict[str, TextFile] = {}
    for pattern in given:
        found = _standard_input() if pattern == STANDARD_INPUT else _expand(matched[pattern], above)
        for file in found:
            files.setdefault(os.path.abspath(file.name), replace(file, encoding=encoding))
    if not files:
        raise UserError(f"{described(source)} holds no data files")
    # `gunzip -k` leaves both a file and its packed copy.
    return [file for path, file in files.items() if file.named or not _is_packed_copy(path, files)]


def read_lines(source: Source, encoding: str | None = None) -> Iterator[str]:
    """The lines of every file in `source`, blank ones too."""
    for file in text_files(source, encoding):
        yield from file.lines()


def as_paths(source: Source) -> list[str]:
    """One path or several, as a list."""
    return [os.fspath(path) for path in ([source] if isinstance(source, (str, os.PathLike)) else source)]


def described(source: Source) -> str:
    """What a message calls `source`."""
    return ", ".join("standard input" if path == STANDARD_INPUT else path for path in as_paths(source))


def matches(given: str) -> list[Path]:
    """The path itself where it exists, else all that it matches as a glob."""
    expanded = os.path.expanduser(given)
    if os.path.exists(expanded):
        return [Path(expanded)]
    found = [Path(path) for path in sorted(glob.glob(expanded, recursive=True))]
    if not found:
        cause = "matches no file" if re.search(r"[*?]", given) else "no such file or folder"
        raise UserError(f"{given or repr(given)}: {cause}")
    return found


def without_packing(name: str) -> str:
    """`train.txt` for `train.txt.gz`."""
    return _PACKED.sub("", name)


def _is_packed_copy(path: str, files: dict[str, TextFile]) -> bool:
    return without_packing(path) != path and without_packing(path) in files


def _expand(paths: list[Path], above: Path | None) -> Iterator[TextFile]:
    """The files in one pattern's `paths`. Where the source has several paths, they meet at `above`."""
    for path in paths:
        # The shell's `corpus/*` brings the README along.
        if above and (_CLUTTER if len(paths) > 1 else _NOTES).fullmatch(path.name):
            continue
        parts = Path(os.path.abspath(path)).relative_to(above).parts if above else ()
        if path.is_dir():
            yield from _folder(path, parts, set())
        else:
            yield from _file(path, parts, named=len(paths) == 1)


def _standard_input() -> Iterator[TextFile]:
    stream: Any = getattr(sys.stdin, "buffer", None)
    if not hasattr(stream, "peek"):
        content = stream.read() if stream else sys.stdin.read().encode()
        stream = io.BufferedReader(io.BytesIO(content))
    if stream.peek(4).startswith(_ZIP_MAGIC):
        yield from _archive(io.BytesIO(stream.read()), "standard input", ())
    else:
        yield TextFile("standard input", ("stdin",), True, partial(nullcontext, stream))


def _folder(folder: Path, parts: tuple[str, ...], visited: set[Path]) -> Iterator[TextFile]:
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    for path in sorted(folder.iterdir(), key=lambda path: path.name):
        unpacked_beside = path.suffix == ".zip" and path.with_suffix("").exists()
        if _CLUTTER.fullmatch(path.name) or unpacked_beside:
            continue
        if path.is_dir():
            yield from _folder(path, (*parts, path.name), visited)
        else:
            yield from _file(path, (*parts, path.name), named=False)


def _file(path: Path, parts: tuple[str, ...], named: bool) -> Iterator[TextFile]:
    if path.suffix.lower() == ".zip":
        yield from _archive(path, str(path), parts)
    else:
        yield TextFile(str(path), parts or (path.name,), named, partial(path.open, "rb"))


def _archive(file: Path | io.BytesIO, name: str, parts: tuple[str, ...]) -> Iterator[TextFile]:
    try:
        archive = zipfile.ZipFile(file)
    except zipfile.BadZipFile:
        raise UserError(f"{name}: the archive is damaged or cut short") from None

    def opener(member: zipfile.ZipInfo) -> Any:
        try:
            return io.BufferedReader(archive.open(member), 1 << 16)
        except RuntimeError as error:
            raise UserError(f"{name}: {error}. Unpack it, and give the folder") from None

    def steps(member: zipfile.ZipInfo) -> list[str]:
        return [step for step in re.split(r"[/\\]", member.filename) if step not in ("", ".")]

    for member in sorted(archive.infolist(), key=steps):
        if not member.is_dir() and steps(member) and not any(map(_CLUTTER.fullmatch, steps(member))):
            inner = (*parts, *steps(member))
            yield TextFile(f"{name}/{member.filename}", inner, False, partial(opener, member))


def _encoding_of(head: bytes, given: str | None) -> str:
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    name = codecs.lookup(given or "utf-8").name
    if given is None or name == "utf-16":
        # Without a mark, UTF-16 shows in the zero half of each ASCII character.
        even, odd = head[0::2].count(0), head[1::2].count(0)
        if max(even, odd) > len(head) / 8 and min(even, odd) <= max(even, odd) / 10:
            return "utf-16-be" if even > odd else "utf-16-le"
    return f"{name}-le" if name in ("utf-16", "utf-32") else name
