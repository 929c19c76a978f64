"""From paths to a checked and named `Dataset`."""

from __future__ import annotations

import glob
import logging
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any

from baselines.errors import UserError
from baselines.runtime.files import digest
from baselines.runtime.progress import progress
from baselines.runtime.settings import Runtime
from probing.corpora.downloads import CORPORA, WSJ_SAMPLE, cached_corpus
from probing.corpora.formats import FORMATS, check_options, identify, open_files, read_documents, tree_files
from probing.corpora.formats.annotations import respellings
from probing.corpora.formats.conll import NUMBERING
from probing.corpora.formats.trees import RawTree, raw_trees, read_treebank
from probing.corpora.sources import (
    STANDARD_INPUT,
    ReadOptions,
    Source,
    as_paths,
    described,
    matches,
    without_packing,
)
from probing.corpora.splits import (
    SPLIT_WORD,
    Document,
    sentences_of,
    split_named,
    split_parts,
    split_similarity,
)
from probing.corpora.types import (
    COREFERENCE_LABELS,
    PENN_PUNCTUATION,
    SPLITS,
    Dataset,
    FaultLog,
    NotText,
    Sentence,
    Unrelated,
    Words,
    any_cross,
    shown,
)

log = logging.getLogger(__name__)

_PUNCTUATION_TAG = re.compile(r"\W+|PU|PUNC?T?|PONCT|HYPH|NFP|LET|interp|-[LR][RSC]B-|\$\*?[LR]RB\*?|\$PAR")
_SAYS_LITTLE = re.compile(
    r"(?i)[\W\d_]*|all|data(sets?)?|corpus|gold|trees|combined|parsed|mrg|psd|conll|splits?|na|nan|null|none"
)
_BY_USERS = ("table", "similarity", "matching", "export", "brat")
_MANY_DOCUMENTS = 10
# Signs such as those of `-1`, `A+` and `C#` are meant.
_AROUND_A_LABEL = " .,;:!?。、\"'“”‘’()[]"


def load_dataset(
    data: Source | None = None,
    *,
    train: Source | None = None,
    dev: Source | None = None,
    test: Source | None = None,
    among: Source | None = None,
    among_columns: str | None = None,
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
        among: the dictionary, for a table of names and their right entries. By default, those entries.
        among_columns: the dictionary's own headers, as in `phrase=Term,id=Key`.
        name: the `dataset` column of the results. By default it comes from the paths.
        punctuation: the tags of punctuation. By default, Penn's and the usual ones of other treebanks.
        split_seed: for a corpus that comes with no split.
        runtime: the cache folder, and whether NLTK's corpora may be downloaded.
        reading: fields of `ReadOptions`, such as `encoding` and `skip_bad`.
    """
    corpus = load_corpus(
        data,
        train=train,
        dev=dev,
        test=test,
        among=among,
        among_columns=among_columns,
        runtime=runtime,
        **reading,
    )
    return corpus.dataset(name, punctuation, split_seed)


def load_corpus(
    data: Source | None = None,
    *,
    train: Source | None = None,
    dev: Source | None = None,
    test: Source | None = None,
    among: Source | None = None,
    among_columns: str | None = None,
    runtime: Runtime | None = None,
    **reading: Any,
) -> Corpus:
    """Read a corpus whole, without splitting it. The arguments are those of `load_dataset`."""
    options, splits = ReadOptions(**reading), {"train": train, "dev": dev, "test": test}
    sources = {split: source for split, source in splits.items() if source is not None}
    if among_columns and among is None:
        raise UserError("--among-columns needs --among")
    if among is not None or "entry" in options.headers:
        if options.format not in (None, "table", "matching") or not (data or sources):
            raise UserError("--among and the column entry go with --data, a table of names and their entries")
        options = replace(options, format="matching")
    if not sources:
        paths = [WSJ_SAMPLE] if data is None else as_paths(data)
        if len(paths) == 1 and paths[0] in CORPORA and (data is None or not os.path.exists(paths[0])):
            sources, stem = {"data": cached_corpus(paths[0], runtime or Runtime())}, paths[0]
        else:
            sources, stem = {"data": paths}, _corpus_name(paths)
    elif data is not None:
        raise UserError("give either --data or --train, --dev and --test, not both")
    elif "train" not in sources or "test" not in sources:
        raise UserError("--train and --test go together, with or without --dev. --data splits one source")
    else:
        stem = _name_of_parts(list(sources.values()))
    piped = [part for part, source in sources.items() if STANDARD_INPUT in as_paths(source)]
    if len(piped) + (STANDARD_INPUT in as_paths(among or ())) > 1:
        raise UserError("standard input can hold only one of the parts")

    faults = FaultLog(options.skip_bad)
    parts = {part: read_documents(source, options, faults) for part, source in sources.items()}
    dictionary: tuple[Words, ...] = ()
    if all(document.format == "matching" for documents in parts.values() for document in documents):
        from probing.corpora.names import in_dictionary, read_dictionary

        entries = None if among is None else read_dictionary(among, among_columns, options)
        parts, dictionary = in_dictionary(parts, entries, faults)
    faults.warn()
    if piped:
        # A pipe has no name, so its content has to tell it from the next one.
        stem += "-" + digest([(s.words, s.spans) for s in sentences_of(parts[piped[0]])])[:6]
    corpus = Corpus(_with_groups(_with_same_numbers(parts)), stem, options, dict(faults.skipped), dictionary)
    _check_format(corpus)
    paths = [path for source in sources.values() for path in as_paths(source)]
    _check_plausible(corpus, faults.leaves_dropped, described(paths[:3]))
    _warn_of_labels(corpus)
    return corpus


@dataclass(frozen=True)
class Corpus:
    """What was read, before it is split.

    Attributes:
        parts: the documents of each split that the user named; or of the single source, under `data`.
        stem: the name that its paths give it.
        dictionary: the entries that its names are matched among, if it is for matching.
    """

    parts: dict[str, list[Document]]
    stem: str
    options: ReadOptions
    skipped: dict[str, int]
    dictionary: tuple[Words, ...] = ()

    @property
    def documents(self) -> list[Document]:
        return [document for part in self.parts.values() for document in part]

    @cached_property
    def sentences(self) -> tuple[Sentence, ...]:
        return sentences_of(self.documents)

    @property
    def format(self) -> str:
        return next(document.format for document in self.documents if document.sentences)

    @property
    def is_treebank(self) -> bool:
        return self.format == "trees" or self.options.as_trees

    @property
    def shortest_span(self) -> int:
        """The fewest words in a span that is evaluated."""
        return 2 if self.is_treebank else 1

    @cached_property
    def task(self) -> str:
        """The task that fits what the files hold. Labelled spans come first."""
        if any(sentence.spans for sentence in self.sentences):
            return "label"
        if any(sentence.related for sentence in self.sentences):
            return "matching" if self.dictionary else "similarity"
        if self.format == "json":
            return "pairs"
        labels = {label for sentence in self.sentences for *_, label in sentence.pairs}
        return "coreference" if labels <= COREFERENCE_LABELS else "relations"

    def punctuation(self, given: Iterable[str] | None) -> frozenset[str]:
        """The given tags, which may be several to a string; or else those that look like punctuation's."""
        used = {tag for sentence in self.sentences for tag in sentence.tags}
        if given is None:
            return PENN_PUNCTUATION | set(filter(_PUNCTUATION_TAG.fullmatch, used))
        tags = frozenset((given if isinstance(given, str) else " ".join(given)).split())
        if unused := sorted(tags - used - PENN_PUNCTUATION):
            log.warning("no word has the punctuation tag %s", " or ".join(map(shown, unused)))
        return tags

    def dataset(self, name: str | None, punctuation: Iterable[str] | None, seed: int) -> Dataset:
        """This corpus split, or a `UserError` if a split would have nothing to evaluate."""
        if name is not None and not name.strip():
            raise UserError("--name is empty")
        by_phrase = self.format in _BY_USERS and not self.is_treebank
        unit = {"similarity": "first phrase", "matching": "name"}.get(self.task)
        split = split_similarity(self.parts, unit) if unit else split_parts(self.parts, seed, by_phrase)
        dataset = Dataset(
            name.strip() if name else self._name(seed if split.seeded else 0, punctuation is not None),
            *split[:3],
            is_treebank=self.is_treebank,
            punctuation=self.punctuation(punctuation),
            split_method=split.method,
            skipped=self.skipped,
            task=self.task,
            left_out=split.left_out,
            by_phrase=by_phrase,
            split_seed=seed if split.seeded else 0,
            dictionaries={"": self.dictionary} if self.dictionary else {},
        )
        for part in ("dev", "test") if unit else SPLITS:
            sentences = getattr(dataset, part)
            if self.task == "label" and not any(s.phrases(self.shortest_span) for s in sentences):
                lacking = "phrases of two or more words" if self.is_treebank else "labelled spans"
            elif self.task != "label" and not any(s.pairs or s.related for s in sentences):
                lacking = "pairs"
            else:
                continue
            cause = f"the {part} split of {self.stem} has no {lacking if sentences else 'sentences'}"
            raise UserError(f"{cause}. It was split {split.method}")
        # The standard splits repeat a few stock phrases, which a user can do nothing about.
        return dataset if self.stem in CORPORA else replace(dataset, shared=_shared_with_train(dataset))

    def _name(self, seed: int, names_punctuation: bool) -> str:
        """The stem, with a suffix for each option that makes the same files another dataset."""
        suffixes = {
            "-function-tags": self.options.function_tags,
            "-no-lemmas": self.options.split_lemmas,
            f"-column{self.options.label_column}": self.options.label_column is not None,
            f"-words{self.options.word_column}": self.options.word_column is not None,
            f"-columns{digest(self.options.headers)[:4]}": self.options.headers and self.format in _BY_USERS,
            f"-{'-'.join(sorted(self.options.offset_count)) or 'python'}": self.options.offsets,
            "-trees": self.options.as_trees and self.format != "trees",
            "-punctuation": names_punctuation,
            f"-split{seed}": seed != 0,
        }
        return self.stem + "".join(suffix for suffix, applies in suffixes.items() if applies)


def _with_same_numbers(parts: dict[str, list[Document]]) -> dict[str, list[Document]]:
    """The parts with one spelling of a label that is `1` in one of them and `1.0` in another."""
    by_users = [document for part in parts.values() for document in part if document.format in _BY_USERS]
    if not (plain := respellings({span[2] for s in sentences_of(by_users) for span in s.spans})):
        return parts

    def respelled(sentence: Sentence) -> Sentence:
        return replace(sentence, spans=tuple((i, j, plain.get(name, name)) for i, j, name in sentence.spans))

    return {
        part: [replace(d, sentences=tuple(map(respelled, d.sentences))) for d in documents]
        for part, documents in parts.items()
    }


def _with_groups(parts: dict[str, list[Document]]) -> dict[str, list[Document]]:
    """The parts with each sentence marked with the user's group, or its document if there are many."""
    many = sum(bool(d.sentences) for documents in parts.values() for d in documents) >= _MANY_DOCUMENTS

    marked: dict[str, list[Document]] = {part: [] for part in parts}
    for part, documents in parts.items():
        for index, document in enumerate(documents):
            group = document.group or f"{part} document {index}" * (many and len(document.sentences) > 1)
            marked[part].append(document.in_group(group) if group else document)
    return marked


def _warn_of_labels(corpus: Corpus) -> None:
    if corpus.format == "json" and corpus.task == "label" and any(s.pairs for s in corpus.sentences):
        log.warning("there are both single spans and pairs. The pairs are used only with --task pairs")
    if corpus.format in _BY_USERS:
        spellings = defaultdict(set)
        for label in {span[2] for sentence in corpus.sentences for span in sentence.spans}:
            key = unicodedata.normalize("NFKC", label).casefold()
            spellings[key.strip(_AROUND_A_LABEL) or key].add(label)
        if alike := sorted(" and ".join(sorted(labels)) for labels in spellings.values() if len(labels) > 1):
            log.warning(
                "labels that differ only in case, width or punctuation stay apart: %s", "; ".join(alike)
            )
    sides = {(document.group, document.split) for document in corpus.documents if document.group}
    if divided := [group for group, count in Counter(group for group, _ in sides).items() if count > 1]:
        log.warning("the split column divides a group: %s", shown(min(divided)))


def _check_format(corpus: Corpus) -> None:
    """Refuse mixed formats, which differ in the spans that count, and options that the format ignores."""
    formats = {document.format: document.file.name for document in corpus.documents if document.sentences}
    if len(formats) > 1:
        listed = "; ".join(f"{file} holds {FORMATS[name].title}" for name, file in formats.items())
        raise UserError(f"the files are in different formats: {listed}. Give those of one format")
    check_options(corpus.format, corpus.options)
    if corpus.options.as_trees:
        for document in corpus.documents:
            if crossing := next((s for s in document.sentences if any_cross(s.spans)), None):
                words = shown(" ".join(crossing.words))
                raise UserError(f"{document.file.name}: the spans of {words} cross, so they are no tree")


def _shared_with_train(dataset: Dataset) -> dict[str, int]:
    """How many sentences of dev and of test are also in train, where any are. Each gets a warning."""
    seen, counts = {sentence.words for sentence in dataset.train}, {}
    for part in ("dev", "test"):
        sentences = getattr(dataset, part)
        if shared := [sentence.words for sentence in sentences if sentence.words in seen]:
            count, example = f"{len(shared):,} of {len(sentences):,}", shown(" ".join(max(shared, key=len)))
            log.warning("sentences shared between train and %s: %s, such as %s", part, count, example)
            counts[part] = len(shared)
    return counts


def _check_plausible(corpus: Corpus, dropped: int, source: str) -> None:
    """Refuse a corpus that has mostly `dropped` leaves, row numbers or ids for words, or no spans."""
    sentences = corpus.sentences
    if dropped > (words := sum(len(sentence.words) for sentence in sentences)):
        cause = f"{dropped:,} of {dropped + words:,} leaves have no word. A leaf is written (TAG word)"
        raise UserError(f"{source}: {cause}. If these are not trees, name the format with --format")
    if corpus.format == "bio" and corpus.options.word_column is None and _are_ids(sentences):
        example = " ".join(max(sentences, key=lambda sentence: len(sentence.words)).words[:4])
        cause = f"the words are row numbers or ids ({example} ...)"
        raise UserError(f"{source}: {cause}. Name the column of words with --word-column")
    if not any(sentence.spans or sentence.pairs or sentence.related for sentence in sentences):
        flag = "--label-column" if "label_column" in FORMATS[corpus.format].options else "--columns label=KEY"
        advice = f"Name the column of labels with {flag}, or the format with --format"
        raise UserError(f"{source}: no labelled spans were found. {advice}")


def _are_ids(sentences: Sequence[Sentence]) -> bool:
    """Whether nearly all words are numbers, or end in one while the next column looks like text."""
    words = [word for sentence in sentences for word in sentence.words]
    numbered = sum(bool(NUMBERING.fullmatch(word)) for word in words)
    if any(tag != tag.upper() for sentence in sentences for tag in sentence.tags):
        numbered = sum(word[-1].isdigit() for word in words)
    return len(words) > max(2, len(sentences)) and numbered > 0.9 * len(words)


def read_trees(source: Source, *, keep_empty: bool = False, **reading: Any) -> list[Sentence]:
    """The trees of one unsplit source, in order.

    Args:
        source: a file, folder, glob or archive, `-` for standard input, or several of these.
        keep_empty: give a sentence of no words for a tree that has none, such as a failed parse `(())`.
        reading: fields of `ReadOptions`.
    """
    options = ReadOptions(**reading)
    faults = FaultLog(options.skip_bad)
    documents = [document for file in tree_files(source, options, faults) for document in read_treebank(file)]
    faults.warn()
    return [sentence for sentence in sentences_of(documents) if sentence.words or keep_empty]


def read_raw_trees(source: Source, *, encoding: str | None = None) -> Iterator[RawTree]:
    """The trees of one source just as they are written, each with its file and line."""
    for file in tree_files(source, ReadOptions(encoding), FaultLog()):
        yield from raw_trees(file)


def read_sentences(
    paths: Source, *, train_only: bool = False, repeats: bool = False, **reading: Any
) -> Iterator[list[str]]:
    """The words of each distinct sentence in files of any format, in the order of first appearance.

    The original DIORA reads SNLI and MultiNLI with `train_only`, `repeats` and `labelled_only`.

    Args:
        train_only: leave out the files of a folder or archive that are named for dev or test.
        repeats: give a sentence each time that it occurs.
        reading: fields of `ReadOptions`, such as `encoding`, `columns` and `labelled_only`.
    """
    options = ReadOptions(**reading)
    faults = FaultLog(options.skip_bad)
    files = open_files(paths, options, faults, "sentences")
    names = {file.name for file in files}
    seen: set[str] = set()
    while files:
        file = files.pop(0)
        # The official archives hold each part twice.
        twin = file.name.removesuffix(".txt") + ".jsonl"
        is_twin = twin in names and re.match("snli|multinli", PurePath(twin).name)
        held_out = train_only and split_named(file.source.parts) in ("dev", "test")
        if not file.source.named and (is_twin or held_out):
            continue
        try:
            match = identify(file)
            if len(names) == 1:
                check_options(match.format, options)
            sentences = match.sentences()
            for words in progress(sentences, label=f"reading {file.source.basename}", unit=" sentences"):
                key = "" if repeats else "\n".join(words)
                if words and (repeats or key not in seen):
                    seen.add(key)
                    yield list(words)
        except (NotText, Unrelated) as error:
            if file.source.named:
                raise
            faults.doubt("a file is left out", str(error))
    faults.warn()
    if not seen:
        raise UserError(f"{described(paths)} holds no sentences")


def _corpus_name(source: Source) -> str:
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


def _name_of_parts(sources: Sequence[Source]) -> str:
    """What the parts' names share: `en` for `en_train.txt` and `en_test.txt`, or else their folder's name."""
    names = []
    for source in sources:
        if STANDARD_INPUT in as_paths(source) or len(paths := _paths(source)) > 1:
            names.append(_without_split(_corpus_name(source)))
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
