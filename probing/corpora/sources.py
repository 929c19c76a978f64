"""Finds the files in folders, globs, archives and standard input, and opens them as lines of text."""

from __future__ import annotations

import glob
import io
import lzma
import math
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path, PurePath, PurePosixPath
from typing import TYPE_CHECKING, Any, Literal, Union, cast

from charset_normalizer import from_bytes
from xopen import xopen

from baselines.errors import UserError, unknown_name
from probing.corpora.types import FaultLog, NotText

if TYPE_CHECKING:
    from pandas import DataFrame

Source = Union[str, os.PathLike[str], Sequence[str | os.PathLike[str]], "DataFrame"]
Wanted = Literal["spans", "phrases", "sentences"]

STANDARD_INPUT = "-"
MAX_LINE = 50_000_000
# How an annotation tool's offsets may differ from Python's, under the names that `--offsets` takes.
OFFSET_COUNTS = {
    "python": "none of the others",
    "utf16": "an emoji counts two",
    "lf": "CRLF counts one",
    "crlf": "LF counts two",
    "stripped": "leading white space does not count",
    "bom": "a byte-order mark counts, though the text has lost it",
    "nfc": "a letter with a separate accent counts one",
    "nfd": "an accented letter counts two",
    "inclusive": "a span includes its end",
}
WSJ_FILE = re.compile(r"wsj_(\d\d)(\d\d)\.(mrg|parse)", re.I)
_PACKED = re.compile(r"\.(gz|bz2|xz|zip)$", re.I)
_ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
_NOTES = re.compile(r"(README|LICEN[CS]E|COPYING|CHANGELOG|CITATION)([-_.].*)?", re.I)
_CLUTTER = re.compile(
    r"\..*|__MACOSX|__pycache__|Icon\r?|Thumbs\.db|desktop\.ini|#.*#|.*~|~\$.*|.*\.(bak|orig|md|pdf|log)|"
    + _NOTES.pattern,
    re.I | re.S,
)
# Markdown files and logs lie beside a corpus, but may be the very texts to tag.
_CLUTTER_AMONG_TEXTS = re.compile(_CLUTTER.pattern.replace("md|pdf|log", "pdf"), _CLUTTER.flags)
# How the binary files that people have at hand begin, and what to do with each.
_BINARY_FILES = {
    rb"[^\0]+\0[\s\S]{0,255}ustar": "a tar archive. Unpack it, and give the folder",
    rb"\xd0\xcf\x11\xe0": "an old Office file, such as Excel's .xls. Save the table as .xlsx or CSV",
    rb"x\x9c": "zlib data, such as spaCy's DocBin. Convert a DocBin to JSON Lines: for doc in "
    "spacy.tokens.DocBin().from_disk(PATH).get_docs(spacy.Vocab()): print(json.dumps(doc.to_json()))",
    rb"PK\x03\x04": "a zip archive or an Office file. Name it .zip or .xlsx, or save it as CSV or plain text",
    rb"PAR1\x15": "a Parquet file. Give it by a name that ends in .parquet",
    rb"ARROW1\0|\xff{4}..\0\0": "an Arrow file. Save it as Parquet, as with Hugging Face's to_parquet",
    rb"SQLite format 3\0": "an SQLite database. Export the annotations, as with prodigy db-out",
}
_UNDECODED = re.compile("[\udc80-\udcff]")
_ADVICE = "Name its encoding, as in --encoding cp1252"
_BYTES_SAMPLED = 128
_HEAD_LINES = 1_000
_NO_CONTENT = re.compile(
    r"""(?: [\s\ufeff]+
      | /\*.*?\*/ | /~\*.*?\*~/ | <!--.*?-->  # block comments, CorpusSearch's among them
      | (?: [#%;*] | // | ``` ) [^\n]*        # line comments, the Penn Treebank's *x* banner, fences
      | [-=_~+]{3,} [^\n()]* $                # rules
      | <(\w+)[^<>\n]*> [^<>()]* </\1>        # SGML with no tree inside
      | </?[A-Za-z?!][^<>\n]*>
    )*""",
    re.M | re.S | re.X,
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

    @property
    def is_parquet(self) -> bool:
        """Whether it is named as Parquet."""
        return self.name.lower().endswith((".parquet", ".pq"))

    def lines(self) -> Iterator[str]:
        """Its lines, without their ends or byte-order marks, each as soon as it has arrived."""
        return without_ends(self.lines_with_ends())

    def lines_with_ends(self) -> Iterator[str]:
        """Its lines as they are written, for formats whose offsets count every character."""
        name, encoding = self.name, self.encoding
        try:
            with ExitStack() as stack:
                stream: Any = xopen(stack.enter_context(self.opener()), "rb", threads=0)
                encoding = _encoding(stream.peek(1 << 12), name, encoding)
                text = io.TextIOWrapper(stream, encoding, "surrogateescape", newline="")
                # Standard input is not ours to close.
                stack.callback(lambda: text.closed or text.detach())
                for number, line in enumerate(iter(partial(text.readline, MAX_LINE + 1), ""), 1):
                    if "\0" in line:
                        raise NotText(f"{name} is not a text file: it holds NUL bytes")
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


class _FrameName(str):
    """What stands for a DataFrame among paths. It is read as JSON Lines, so a line is a row, from 1."""

    frame: DataFrame

    def file(self) -> TextFile:
        content = self.frame.to_json(orient="records", lines=True, date_format="iso").encode()
        return TextFile(self, ("frame.jsonl",), True, lambda: _Nameless(cast(Any, io.BytesIO(content))))


def text_files(source: Source, encoding: str | None = None, prose: bool = False) -> list[TextFile]:
    """Every file in `source`, each once, with a folder's or archive's files in order of name.

    Args:
        source: a file, folder, glob or archive, `-` for standard input, several of these, or a DataFrame.
        encoding: of files without a byte-order mark. By default UTF-8, or UTF-16 where it plainly is that.
        prose: whether a folder's Markdown files and logs count.
    """
    try:
        "a".encode("utf-8" if encoding is None else encoding)
    except (LookupError, UnicodeError):
        raise UserError(f"unknown encoding {encoding!r}. Try utf-8, cp1252, latin-1 or gb18030") from None
    given = as_paths(source)
    if not given:
        raise UserError("no file was given")
    if isinstance(given[0], _FrameName):
        return [given[0].file()]
    clutter = _CLUTTER_AMONG_TEXTS if prose else _CLUTTER
    matched = {pattern: matches(pattern) for pattern in given if pattern != STANDARD_INPUT}
    paths = {Path(os.path.abspath(path)) for found in matched.values() for path in found}
    above = Path(os.path.commonpath(paths)) if len(paths) > 1 else None
    files: dict[str, TextFile] = {}
    for pattern in given:
        found = (
            _standard_input(clutter)
            if pattern == STANDARD_INPUT
            else _expand(matched[pattern], above, clutter)
        )
        for file in found:
            files.setdefault(os.path.abspath(file.name), replace(file, encoding=encoding))
    if not files:
        raise UserError(f"{described(source)} holds no data files")
    # `gunzip -k` leaves both a file and its packed copy.
    copies = {path for path in files if _PACKED.search(path) and without_packing(path) in files}
    return [file for path, file in files.items() if file.named or path not in copies]


def as_paths(source: Source) -> list[str]:
    """One path or several, as a list."""
    if hasattr(source, "columns"):
        (name := _FrameName("DataFrame")).frame = source
        return [name]
    return [os.fspath(path) for path in ([source] if isinstance(source, (str, os.PathLike)) else source)]


def described(source: Source) -> str:
    """What a message calls `source`."""
    return ", ".join("standard input" if path == STANDARD_INPUT else path for path in as_paths(source))


def matches(given: str) -> list[Path]:
    """The path itself where it exists, else all that it matches as a glob."""
    expanded = os.path.expanduser(given)
    if os.path.exists(expanded) or isinstance(given, _FrameName):
        return [Path(expanded)]
    found = [Path(path) for path in sorted(glob.glob(expanded, recursive=True))]
    if not found:
        cause = "matches no file" if re.search(r"[*?]", given) else "no such file or folder"
        raise UserError(f"{given or repr(given)}: {cause}")
    return found


def without_packing(name: str) -> str:
    """`train.txt` for `train.txt.gz`."""
    return _PACKED.sub("", name)


def _expand(paths: list[Path], above: Path | None, clutter: re.Pattern[str]) -> Iterator[TextFile]:
    """The files in one pattern's `paths`. Where the source has several paths, they meet at `above`."""
    for path in paths:
        # The shell's `corpus/*` brings the README along.
        if not (above and (clutter if len(paths) > 1 else _NOTES).fullmatch(path.name)):
            parts = Path(os.path.abspath(path)).relative_to(above).parts if above else ()
            yield from _files_under(path, parts, len(paths) == 1, set(), clutter)


def _files_under(
    path: Path, parts: tuple[str, ...], named: bool, visited: set[Path], clutter: re.Pattern[str]
) -> Iterator[TextFile]:
    """The file at `path`, or those in that archive or folder. `visited` ends a loop of links."""
    if path.is_dir() and path.resolve() not in visited:
        visited.add(path.resolve())
        for child in sorted(path.iterdir(), key=lambda child: child.name):
            unpacked_beside = child.suffix == ".zip" and child.with_suffix("").exists()
            if not (clutter.fullmatch(child.name) or unpacked_beside):
                yield from _files_under(child, (*parts, child.name), False, visited, clutter)
    elif not path.is_dir() and path.suffix.lower() == ".zip":
        yield from _archive(path, str(path), parts, clutter)
    elif not path.is_dir():
        yield TextFile(str(path), parts or (path.name,), named, lambda: _Nameless(io.FileIO(path)))


def _standard_input(clutter: re.Pattern[str]) -> Iterator[TextFile]:
    stream: Any = getattr(sys.stdin, "buffer", None)
    if not hasattr(stream, "peek"):
        content = stream.read() if stream else sys.stdin.read().encode()
        stream = io.BufferedReader(io.BytesIO(content))
    if stream.peek(4).startswith(_ZIP_MAGIC):
        yield from _archive(io.BytesIO(stream.read()), "standard input", (), clutter)
    else:
        yield TextFile("standard input", ("stdin",), True, partial(nullcontext, stream))


def _archive(
    file: Path | io.BytesIO, name: str, parts: tuple[str, ...], clutter: re.Pattern[str]
) -> Iterator[TextFile]:
    try:
        archive = zipfile.ZipFile(file)
    except zipfile.BadZipFile:
        raise UserError(f"{name}: the archive is damaged or cut short") from None

    def opener(member: zipfile.ZipInfo) -> Any:
        try:
            return _Nameless(cast(Any, archive.open(member)))
        except RuntimeError as error:
            raise UserError(f"{name}: {error}. Unpack it, and give the folder") from None

    steps = {m: PurePosixPath(m.filename.replace("\\", "/").lstrip("/")).parts for m in archive.infolist()}
    for member in sorted(steps, key=steps.__getitem__):
        if not member.is_dir() and steps[member] and not any(map(clutter.fullmatch, steps[member])):
            yield TextFile(
                f"{name}/{member.filename}", (*parts, *steps[member]), False, partial(opener, member)
            )


class _Nameless(io.BufferedReader):
    """A stream that xopen judges by its content. Browsers unpack a `.gz` and keep its name."""

    name = None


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
    """The encoding of a file that starts with `head`. A byte-order mark overrules the given one."""
    for start, kind in _BINARY_FILES.items():
        if re.match(start, head):
            raise NotText(f"{name} is {kind}")
    # Any bytes of even length pass for UTF-16 without a mark, so that needs the zero bytes of its spaces.
    is_unmarked = b"\0" in head and head[0] < 0xFE and given in (None, "utf-16")
    allowed = ["utf_8", "utf_16", "utf_32", *["utf_16_le", "utf_16_be"] * is_unmarked]
    # The sample must not end inside a character.
    for size in range(_BYTES_SAMPLED, _BYTES_SAMPLED + 4):
        if found := from_bytes(head[:size], cp_isolation=allowed, threshold=math.inf).best():
            return found.encoding if found.bom or is_unmarked else given or "utf-8"
    return given or "utf-8"


@dataclass(frozen=True)
class ReadOptions:
    """What `load_dataset` and `read_trees` take as keywords.

    Attributes:
        encoding: of files that are not UTF-8 or UTF-16.
        skip_bad: leave out and count malformed sentences, where otherwise the first is an error.
        function_tags: keep `NP-SBJ` apart from `NP`. Indices go either way.
        split_lemmas: read a leaf `word-lemma` or `word lemma` as `word`.
        label_column: the column of a CoNLL file that holds the spans, from 1.
        as_trees: treat spans from columns or JSON Lines as a treebank's.
        format: one of `FORMATS`. By default each file's content tells.
        word_column: the column of a CoNLL file that holds the words, from 1.
        columns: a table's headers for our names, as `{"text": "Sentence"}` or `"text=Sentence"`.
        label_names: the names of labels that are numbers, in order, as a list or between commas.
        tokenized: whether plain text has spaces between its tokens already. By default its punctuation tells.
        offsets: how offsets count characters, as names of `OFFSET_COUNTS` between commas. By default the
            file's spans tell.
        labelled_only: leave out the NLI pairs whose annotators did not agree: their `gold_label` is `-`.
    """

    encoding: str | None = None
    skip_bad: bool = False
    function_tags: bool = False
    split_lemmas: bool = False
    label_column: int | None = None
    as_trees: bool = False
    format: str | None = None
    word_column: int | None = None
    columns: str | Mapping[str, str] | None = None
    label_names: str | Sequence[str] = ()
    tokenized: bool | None = None
    offsets: str | None = None
    labelled_only: bool = False

    def __post_init__(self) -> None:
        if self.word_column is not None and self.word_column < 1:
            raise UserError("--word-column counts from 1")
        for name in self.offset_count - OFFSET_COUNTS.keys():
            raise unknown_name("count for --offsets", name, OFFSET_COUNTS)

    @property
    def offset_count(self) -> frozenset[str]:
        """`offsets` as a set, which is empty for Python's count."""
        return frozenset(re.findall(r"[^\s,]+", (self.offsets or "").lower().replace("-", ""))) - {"python"}

    @property
    def tag_names(self) -> list[str]:
        """`label_names` as a list."""
        given = [self.label_names] if isinstance(self.label_names, str) else self.label_names
        return [name.strip() for names in given for name in names.split(",") if name.strip()]

    @property
    def headers(self) -> dict[str, str]:
        """`columns` as a mapping, in lower case.

        >>> ReadOptions(columns="text=Sentence, label=Type, main").headers
        {'text': 'sentence', 'label': 'type, main'}
        """
        if not isinstance(self.columns, str):
            pairs = list((self.columns or {}).items())
        else:
            parts = [part.partition("=") for part in re.split(r",(?=\s*\w+\s*=)", self.columns)]
            pairs = [(name, header) for name, _, header in parts]
        if not all(name.strip() and header.strip() for name, header in pairs):
            raise UserError(f"--columns takes NAME=HEADER, as in text=Text,label=Type, not {self.columns!r}")
        return {name.strip().lower(): header.strip().lower() for name, header in pairs}


@dataclass(eq=False)
class InputFile:
    """A file that is read once, since it may be a pipe, and that the tests of all formats can look into.

    Attributes:
        wanted: what the command reads: labelled `spans`, `phrases` to label or embed, or `sentences` to
            train on or parse. The last two may be plain text, which a test must not claim on thin evidence.
        text_file: for brat's annotations, the text that they count in.
    """

    source: TextFile
    options: ReadOptions
    faults: FaultLog
    wanted: Wanted = "spans"
    text_file: TextFile | None = None

    def __post_init__(self) -> None:
        self.name = self.source.name
        self.suffix = PurePath(self.source.basename).suffix.lower()
        self.is_binary = self.source.is_parquet or self.suffix in (".xlsx", ".xlsm")
        # Whether its name or the flags say that it is a table, whatever it holds.
        self.is_table = self.is_binary or self.suffix in (".csv", ".tsv") or bool(self.options.columns)
        self._unread = iter(()) if self.is_binary else self.source.lines_with_ends()
        self._read: list[str] = []

    def at_line(self, line: int) -> AbstractContextManager[None]:
        """A block in which a `UserError` is a fault of what starts on `line`. See `FaultLog.at_line`."""
        return self.faults.at_line(self.name, line)

    def doubt(self, what: str, line: int) -> None:
        """Note that something on `line` was read in the likeliest way, but might be meant otherwise."""
        self.faults.doubt(what, f"{self.name}, line {line}")

    @cached_property
    def head(self) -> list[str]:
        """The first lines, with their ends. A workbook or Parquet file has none."""
        # A corpus is held whole in any case, and its many files must not all stay open.
        self._read += islice(self._unread, None if self.wanted == "spans" else _HEAD_LINES)
        return self._read[:_HEAD_LINES]

    def stream(self) -> Iterator[str]:
        """All lines with their ends. Those past `head` are not kept, so only one stream can be read out."""
        return chain(self._read if self.head else (), self._unread)

    @cached_property
    def lines(self) -> list[str]:
        """All lines, without their ends."""
        self._read = list(self.stream())
        return list(without_ends(self._read))

    @cached_property
    def text(self) -> str:
        """All lines, joined by line feeds."""
        return "\n".join(self.lines)

    @cached_property
    def sample(self) -> list[str]:
        """The lines that a format is judged on: all of a corpus, and the head of what may be streamed."""
        return self.lines if self.wanted == "spans" else list(without_ends(self.head))

    @cached_property
    def filled(self) -> list[str]:
        """The lines of `sample` that are not blank, without white space at their edges."""
        return [line.strip() for line in self.sample if line.strip()]

    @cached_property
    def opening(self) -> str:
        """The text of `sample` from its first content, past comments and banners."""
        text = "\n".join(self.sample)
        return text[start_of_content(text) :]


def start_of_content(text: str, position: int = 0) -> int:
    """The first offset from `position` that is past white space, comments, banners and SGML."""
    skipped = _NO_CONTENT.match(text, position)
    return skipped.end() if skipped else position
