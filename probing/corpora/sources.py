"""Finds the text in files, folders, globs, archives and standard input, for every reader."""

from __future__ import annotations

import glob
import io
import os
import re
import sys
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from baselines.errors import UserError
from probing.corpora.decoding import Nameless, check_encoding, decoded_lines, without_ends

Source = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

STANDARD_INPUT = "-"
_PACKED = re.compile(r"\.(gz|bz2|xz|zip)$", re.I)
_ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
_NOTES = re.compile(r"(README|LICEN[CS]E|COPYING|CHANGELOG|CITATION)([-_.].*)?", re.I)
_CLUTTER = re.compile(
    r"\..*|__MACOSX|__pycache__|Icon\r?|Thumbs\.db|desktop\.ini|#.*#|.*~|~\$.*|.*\.(bak|orig|md|pdf|log)|"
    + _NOTES.pattern,
    re.I | re.S,
)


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
        return without_ends(self.lines_with_ends())

    def lines_with_ends(self) -> Iterator[str]:
        """Its lines as they are written, for formats whose offsets count every character."""
        return decoded_lines(self.opener, self.name, self.encoding)


def text_files(source: Source, encoding: str | None = None) -> list[TextFile]:
    """Every file in `source`, each once, with a folder's or archive's files in order of name.

    Args:
        source: a file, folder, glob or archive, `-` for standard input, or several of these.
        encoding: of files without a byte-order mark. By default UTF-8, or UTF-16 where it plainly is that.
    """
    check_encoding(encoding)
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
    copies = {path for path in files if _PACKED.search(path) and without_packing(path) in files}
    return [file for path, file in files.items() if file.named or path not in copies]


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
        yield TextFile(str(path), parts or (path.name,), named, lambda: Nameless(io.FileIO(path)))


def _archive(file: Path | io.BytesIO, name: str, parts: tuple[str, ...]) -> Iterator[TextFile]:
    try:
        archive = zipfile.ZipFile(file)
    except zipfile.BadZipFile:
        raise UserError(f"{name}: the archive is damaged or cut short") from None

    def opener(member: zipfile.ZipInfo) -> Any:
        try:
            return Nameless(cast(Any, archive.open(member)))
        except RuntimeError as error:
            raise UserError(f"{name}: {error}. Unpack it, and give the folder") from None

    def steps(member: zipfile.ZipInfo) -> list[str]:
        return [step for step in re.split(r"[/\\]", member.filename) if step not in ("", ".")]

    for member in sorted(archive.infolist(), key=steps):
        if not member.is_dir() and steps(member) and not any(map(_CLUTTER.fullmatch, steps(member))):
            inner = (*parts, *steps(member))
            yield TextFile(f"{name}/{member.filename}", inner, False, partial(opener, member))
