"""Names a dataset after its files, so that different corpora get different rows in the results."""

from __future__ import annotations

import glob
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from baselines.runtime.files import digest
from probing.corpora.sources import STANDARD_INPUT, Source, as_paths, matches, without_packing
from probing.corpora.splits import SPLIT_WORD

_SAYS_LITTLE = re.compile(
    r"[\W\d_]*|all|data(sets?)?|corpus|gold|trees|combined|parsed|mrg|psd|conll|splits?|na|nan|null|none",
    re.I,
)


def corpus_name(source: Source) -> str:
    """The name of one file, folder or set of files: `craft`, or `a-train` for `a/train.txt`."""
    if STANDARD_INPUT in as_paths(source):
        return "stdin"
    paths = _paths(source)
    if len(paths) == 1:
        return _with_context(paths[0].parent, _stem(paths[0]))
    folder = Path(os.path.commonpath(paths))
    name = _with_context(folder.parent, folder.name)
    patterns = {
        "*/" * (len(path.parts) - len(folder.parts) - 1) + f"*{glob.escape(path.suffix)}" for path in paths
    }
    alike = {path for pattern in patterns for path in folder.glob(pattern) if not path.name.startswith(".")}
    stems = {_without_split(_stem(path)) for path in paths}
    if alike <= set(paths):
        return name
    if len(stems) == 1:
        return f"{name}-{_as_text(stems.pop())}".rstrip("-")
    return f"{name}-{digest([path.relative_to(folder).as_posix() for path in paths])[:6]}"


def name_of_parts(sources: Sequence[Source]) -> str:
    """What the parts' names share: `en` for `en_train.txt` and `en_test.txt`, or else their folder's name."""
    names = []
    for source in sources:
        if STANDARD_INPUT in as_paths(source) or len(paths := _paths(source)) > 1:
            names.append(_without_split(corpus_name(source)))
        else:
            names.append(_with_context(paths[0].parent, _without_split(_stem(paths[0]))))
    return "+".join(dict.fromkeys(names))


def _paths(source: Source) -> list[Path]:
    return sorted({Path(os.path.abspath(path)) for given in as_paths(source) for path in matches(given)})


def _stem(path: Path) -> str:
    if path.is_dir():
        return path.name
    name = Path(without_packing(path.name))
    return name.name if SPLIT_WORD.search(name.suffix) or path.suffix == ".zip" else name.stem


def _without_split(name: str) -> str:
    return re.sub(r"([-_. ])[-_. ]+", r"\1", SPLIT_WORD.sub("", name)).strip("-_. ")


def _with_context(folder: Path, name: str) -> str:
    """`name`, led by up to two folders while it says little. Never by the home folder, a user's name."""
    steps = [name]
    for above in [folder, *folder.parents][:2]:
        if not _SAYS_LITTLE.fullmatch(_without_split(steps[0])) or above == Path.home():
            break
        steps.insert(0, above.name)
    return _as_text("-".join(filter(None, steps))) or "corpus"


def _as_text(name: str) -> str:
    """In an ASCII locale, Python holds a path's other bytes as surrogates; macOS decomposes accents."""
    return unicodedata.normalize("NFC", name.encode(errors="surrogateescape").decode(errors="replace"))
