"""The suite's five public corpora: where they come from, and how they are split."""

from __future__ import annotations

import csv
import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from baselines.errors import Unavailable, unknown_name
from baselines.runtime.files import cache_root
from baselines.runtime.settings import Runtime
from probing.corpora.formats import read_documents
from probing.corpora.formats.pair_tables import as_name, matched
from probing.corpora.sources import ReadOptions
from probing.corpora.splits import Document, Split, sentences_of, split_similarity
from probing.corpora.types import Dataset, FaultLog, Sentence, Words

ADDRESS_VARIABLE = "PHRASE_PROBE_SUITE_URL"
_GITHUB = "https://raw.githubusercontent.com"


class SuiteSource(NamedTuple):
    """A corpus of the suite: its GitHub repository, and its folder under a pinned commit of that."""

    title: str
    task: str
    repository: str
    commit: str
    folder: str = ""


SOURCES = {
    "wnut17": SuiteSource(
        "WNUT-17", "label", "leondz/emerging_entities_17", "e52a2d2a71ac1a051ca2d532eef28653c5c02603"
    ),
    "ewt": SuiteSource(
        "UD English EWT",
        "relations",
        "UniversalDependencies/UD_English-EWT",
        "15d613d8447b3478787d4c278730a1e48a945efb",
    ),
    "litbank": SuiteSource(
        "LitBank",
        "coreference",
        "dbamman/litbank",
        "3e50db0ffc033d7ccbb94f4d88f6b99210328ed8",
        "coref/conll/",
    ),
    "bird": SuiteSource("BiRD", "similarity", "sasaadi/BiRD", "5ac54e4963452f93802748f034dd8e18eb3669e3"),
    "autofj": SuiteSource(
        "AutoFJ",
        "matching",
        "chu-data-lab/AutomaticFuzzyJoin",
        "2e638b2dd17da41abf5ed71575cea94b1d175ccd",
        "src/autofj/benchmark/",
    ),
}


def load_suite_data(name: str, data_dir: str | Path | None, runtime: Runtime) -> Dataset:
    """One of `SOURCES`, split as the suite has it.

    Args:
        data_dir: a folder with a subfolder for each corpus. Files that are not there are downloaded.

    Raises:
        Unavailable: a file cannot be obtained, or is not the pinned one.
    """
    if name not in SOURCES:
        raise unknown_name("corpus", name, SOURCES)
    hashes = suite_files(name)
    paths = {file: _suite_file(name, file, sha256, data_dir, runtime) for file, sha256 in hashes.items()}
    if name == "autofj":
        return _autofj(paths)
    files = [read_documents(path, ReadOptions(), FaultLog()) for path in paths.values()]
    split = _suite_split(name, files)
    return Dataset(name, *split[:3], is_treebank=False, split_method=split.method, task=SOURCES[name].task)


def suite_files(name: str) -> dict[str, str]:
    """The SHA-256 of each of a corpus's files, in the order that its split counts them."""
    lines = map(str.split, Path(__file__).with_name("suite.sha256").read_text("utf-8").splitlines())
    return {path.partition("/")[2]: sha256 for sha256, path in lines if path.startswith(f"{name}/")}


def cached_name(name: str, file: str) -> str:
    """What a downloaded file is called in the cache's folder of corpora."""
    return f"{name}-{file}".replace("/", "-")


def _suite_file(name: str, file: str, sha256: str, data_dir: str | Path | None, runtime: Runtime) -> Path:
    from baselines.runtime.downloads import download

    source = SOURCES[name]
    address = os.environ.get(ADDRESS_VARIABLE, _GITHUB).rstrip("/")
    url = f"{address}/{source.repository}/{source.commit}/{source.folder}{file}"
    remedy = f"Download {url} elsewhere, save it as DIR/{name}/{file}, and give --data-dir DIR"
    if others := [other for other in suite_files(name) if other != file]:
        remedy += f". Do the same for {', '.join(others)}"
    if data_dir is not None and (path := Path(data_dir, name, file).expanduser()).is_file():
        if hashlib.sha256(path.read_bytes()).hexdigest() != sha256:
            cause = f"{name}/{file} under --data-dir is not the suite's file: its hash differs"
            raise Unavailable(cause, remedy)
        return path
    try:
        path = cache_root(runtime.cache_dir) / "corpora" / cached_name(name, file)
        return download(url, path, sha256=sha256, offline=runtime.offline)
    except Unavailable as error:
        absent = "" if data_dir is None else f"--data-dir has no {name}/{file}, and "
        raise Unavailable(f"{source.title} is unavailable: {absent}{error.reason}", remedy) from None


def _suite_split(name: str, files: Sequence[list[Document]]) -> Split:
    """A corpus's split, from the documents of each of its `suite_files`."""
    if name == "bird":
        return split_similarity({"data": files[0]})
    if name == "ewt":
        dev, test = _grouped(files[0], "dev"), _grouped(files[1], "test")
        method = (
            "every fifth document of the official dev file is dev, and the rest train; the official test file"
        )
        return Split(_fifths(dev, 0, 1, 2, 3), _fifths(dev, 4), sentences_of(test), method)
    if name == "litbank":
        books = _grouped([replace(book[0], sentences=sentences_of(book)) for book in files], "book")
        method = "by book, in order of Gutenberg number: of every five, three are train, one dev and one test"
        return Split(_fifths(books, 0, 1, 2), _fifths(books, 3), _fifths(books, 4), method)
    return Split(sentences_of(files[0]), sentences_of(files[1]), sentences_of(files[2]), "the official split")


def _autofj(paths: Mapping[str, Path]) -> Dataset:
    """Each table's left.csv is a dictionary, and each row of its gt.csv a name with its entry's id."""

    def rows(file: str) -> list[dict[str, str]]:
        return list(csv.DictReader(paths[file].read_text("utf-8").splitlines()))

    dictionaries: dict[str, Sequence[Words]] = {}
    dev: list[Sentence] = []
    test: list[Sentence] = []
    for table in dict.fromkeys(file.partition("/")[0] for file in paths):
        entries = {row["id"]: as_name(row["title"]).words for row in rows(f"{table}/left.csv")}
        dictionaries[table] = tuple(entries.values())
        for index, row in enumerate(rows(f"{table}/gt.csv")):
            name = matched(as_name(row["title_r"]), [entries[row["id_l"]]], table)
            (test if index % 5 else dev).append(name)
    method = "every fifth name of each table is dev"
    about: dict[str, Any] = {"is_treebank": False, "split_method": method, "task": "matching"}
    return Dataset("autofj", (), tuple(dev), tuple(test), dictionaries=dictionaries, **about)


def _grouped(documents: Sequence[Document], stem: str) -> list[Document]:
    return [document.in_group(f"{stem} {index}") for index, document in enumerate(documents)]


def _fifths(documents: Sequence[Document], *remainders: int) -> tuple[Sentence, ...]:
    return sentences_of([document for index, document in enumerate(documents) if index % 5 in remainders])
