"""From paths to a checked `Dataset`."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from baselines.errors import UserError
from baselines.runtime.settings import Runtime
from probing.corpora.faults import Tally, shown
from probing.corpora.names import corpus_name, name_of_parts
from probing.corpora.nltk_data import CORPORA, WSJ_SAMPLE, cached_corpus
from probing.corpora.options import ReadOptions
from probing.corpora.reading import TREES, Document, read_documents
from probing.corpora.sources import Source, as_paths
from probing.corpora.splits import Split, given_split, split_documents
from probing.corpora.types import PENN_PUNCTUATION, SPLITS, Dataset, Sentence

_PUNCTUATION_TAG = re.compile(
    r"[^\w]+|PU|PUNC?T?|PONCT|HYPH|NFP|LET|interp|-[LR][RSC]B-|\$\*?[LR]RB\*?|\$PAR"
)

log = logging.getLogger(__name__)


def load_dataset(
    data: Source | None = None,
    *,
    train: Source | None = None,
    dev: Source | None = None,
    test: Source | None = None,
    name: str | None = None,
    punctuation: Iterable[str] | None = None,
    split_seed: int = 0,
    runtime: Runtime | None = None,
    **reading: Any,
) -> Dataset:
    """Read a corpus and split it. With no paths, this is NLTK's sample of the WSJ treebank.

    Args:
        data: a file, folder, glob or archive, `-` for standard input, or several of these;
            or `wsj-sample` or `conll2000`.
        train, dev, test: the parts, in place of `data`. Without `dev`, a tenth of train becomes that.
        name: the `dataset` column of the results. By default it comes from the paths.
        punctuation: the tags of punctuation. By default, Penn's and the usual ones of other treebanks.
        split_seed: for a corpus that comes with no split.
        runtime: the cache folder, and whether NLTK's corpora may be downloaded.
        reading: fields of `ReadOptions`, such as `encoding` and `skip_bad`.
    """
    options = ReadOptions(**reading)
    tally = Tally(options.skip_bad)
    if train is None and dev is None and test is None:
        source, built_in = locate(data, runtime)
        documents = read_documents(source, options, tally)
        tally.warn()
        dataset = whole_dataset(documents, built_in or corpus_name(source), split_seed, options, tally)
    elif data is not None:
        raise UserError("give either --data or --train, --dev and --test, not both")
    elif train is None or test is None:
        raise UserError(
            "--train and --test go together, with or without --dev. --data splits a single source"
        )
    else:
        parts = [
            None if part is None else read_documents(part, options, tally) for part in (train, dev, test)
        ]
        tally.warn()
        split = given_split(parts[0] or [], parts[1], parts[2] or [], "as given", split_seed)
        stem = name_of_parts([part for part in (train, dev, test) if part is not None])
        dataset = _dataset([d for part in parts for d in part or []], split, stem, split_seed, options, tally)
    return customised(dataset, name, punctuation)


def locate(data: Source | None, runtime: Runtime | None) -> tuple[Source, str | None]:
    """Where `data` is, and its name if it is one of NLTK's corpora. A path of that name comes first."""
    if data is None:
        return cached_corpus(WSJ_SAMPLE, runtime or Runtime()), WSJ_SAMPLE
    paths = as_paths(data)
    if len(paths) == 1 and paths[0] in CORPORA and not os.path.exists(paths[0]):
        return cached_corpus(paths[0], runtime or Runtime()), paths[0]
    return data, None


def whole_dataset(
    documents: list[Document], stem: str, seed: int, options: ReadOptions, tally: Tally
) -> Dataset:
    """The dataset of one source's documents."""
    return _dataset(documents, split_documents(documents, seed), stem, seed, options, tally)


def customised(dataset: Dataset, name: str | None, punctuation: Iterable[str] | None) -> Dataset:
    """`dataset` with the user's name and punctuation tags, where those are given."""
    if punctuation is not None:
        given = [punctuation] if isinstance(punctuation, str) else punctuation
        tags = frozenset(tag for several in given for tag in several.split())
        used = {tag for split in SPLITS for sentence in getattr(dataset, split) for tag in sentence.tags}
        if unused := sorted(tags - used - PENN_PUNCTUATION):
            log.warning("no word has the punctuation tag %s", " or ".join(map(shown, unused)))
        dataset = replace(dataset, punctuation=tags)
    if name is not None and not name.strip():
        raise UserError("--name is empty")
    return dataset if name is None else replace(dataset, name=name.strip())


def are_trees(documents: Sequence[Document], options: ReadOptions) -> bool:
    """Whether these make a treebank. Formats cannot be mixed, since they differ in which spans count."""
    formats = {document.format: document.file.name for document in documents if document.sentences}
    if len(formats) > 1:
        listed = "; ".join(f"{file} holds {kind}" for kind, file in formats.items())
        raise UserError(f"the files are in different formats: {listed}. Give those of one format")
    if options.as_trees and TREES not in formats:
        for document in documents:
            for sentence in filter(_has_crossing_spans, document.sentences):
                words = shown(" ".join(sentence.words))
                raise UserError(f"{document.file.name}: the spans of {words} cross, so they are no tree")
    return options.as_trees or TREES in formats


def _dataset(
    documents: list[Document], split: Split, stem: str, seed: int, options: ReadOptions, tally: Tally
) -> Dataset:
    tags = {tag for document in documents for sentence in document.sentences for tag in sentence.tags}
    dataset = Dataset(
        stem,
        split.train,
        split.dev,
        split.test,
        is_treebank=are_trees(documents, options),
        punctuation=PENN_PUNCTUATION | set(filter(_PUNCTUATION_TAG.fullmatch, tags)),
        split_method=split.method,
        skipped=dict(tally.skipped),
    )
    for part in SPLITS:
        sentences = getattr(dataset, part)
        if not any(sentence.phrases(dataset.shortest_span) for sentence in sentences):
            spans = "phrases of two or more words" if dataset.is_treebank else "labelled spans"
            lacking = spans if sentences else "sentences"
            raise UserError(f"the {part} split of {stem} has no {lacking}. It was split {split.method}")
    _warn_of_overlap(dataset)
    # Another reading of the same files is another dataset, whose rows must not replace this one's.
    suffixes = {
        f"-{dataset.fingerprint[:6]}" if "stdin" in stem else "": "stdin" in stem,
        "-function-tags": options.function_tags,
        "-no-lemmas": options.split_lemmas,
        f"-column{options.label_column}": options.label_column is not None,
        "-trees": options.as_trees,
        f"-split{seed}": split.seeded and seed != 0,
    }
    return replace(dataset, name=stem + "".join(suffix for suffix, applies in suffixes.items() if applies))


def _has_crossing_spans(sentence: Sentence) -> bool:
    ends: list[int] = []
    for start, end, _ in sentence.spans:
        while ends and ends[-1] <= start:
            ends.pop()
        if ends and end > ends[-1]:
            return True
        ends.append(end)
    return False


def _warn_of_overlap(dataset: Dataset) -> None:
    if dataset.name.startswith(tuple(CORPORA)):
        return
    seen = {sentence.words for sentence in dataset.train}
    for part in ("dev", "test"):
        sentences = getattr(dataset, part)
        if shared := [sentence.words for sentence in sentences if sentence.words in seen]:
            example = shown(" ".join(max(shared, key=len)))
            log.warning(
                "%d of the %d %s sentences are also in train, such as %s",
                len(shared),
                len(sentences),
                part,
                example,
            )
