"""Which brackets count in the DIORA paper's scores, and in those of the unsupervised-parsing literature."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace

from baselines.errors import UserError
from probing.bracketing.brackets import is_trivial
from probing.bracketing.pairing import TreeSource, pair_trees, word_difference
from probing.bracketing.scoring import Bracketing
from probing.corpora.types import LabelledSpan, Sentence

log = logging.getLogger(__name__)


def paper_brackets(gold: TreeSource, predicted: TreeSource) -> list[Bracketing]:
    """Distinct labelled spans of two or more words, with punctuation and the whole sentence kept."""
    return [
        Bracketing(len(ours.words), ours.phrases(), theirs.phrases())
        for ours, theirs in _aligned(gold, predicted, frozenset())
    ]


def unsupervised_brackets(
    gold: TreeSource, predicted: TreeSource, punctuation: frozenset[str]
) -> list[Bracketing]:
    """The same without punctuation and the whole sentence. The parser may have left punctuation out."""

    def counted(sentence: Sentence) -> list[LabelledSpan]:
        return [
            (i, j, label) for i, j, label in sentence.phrases() if not is_trivial(i, j, len(sentence.words))
        ]

    return [
        Bracketing(len(ours.words), counted(ours), counted(theirs))
        for ours, theirs in _aligned(gold, predicted, punctuation)
    ]


def _aligned(
    gold: TreeSource, predicted: TreeSource, punctuation: frozenset[str]
) -> Iterator[tuple[Sentence, Sentence]]:
    """Gold and predicted sentences of the same two or more words, less what gold tags as punctuation."""
    pairs = pair_trees(gold, predicted)
    gold_sentences, predicted_sentences = gold.sentences(), predicted.sentences()
    if punctuation and all(punctuation.isdisjoint(sentence.tags) for sentence in gold_sentences.values()):
        log.warning(
            "no gold word has a punctuation tag, so none is dropped. Name the tags with --punctuation"
        )
    failed = []
    for pair in pairs:
        whole = gold_sentences[pair.gold]
        ours = whole.without_tags(punctuation)
        theirs = _joined(predicted_sentences[tree] for tree in pair.predicted)
        if theirs.words == whole.words:
            theirs = replace(theirs, tags=whole.tags).without_tags(punctuation)
        elif not theirs.words:
            failed.append(pair)
        elif theirs.words != ours.words:
            nearest = min(whole.words, ours.words, key=lambda words: abs(len(words) - len(theirs.words)))
            raise UserError(f"the words differ in {pair}: {word_difference(nearest, theirs.words)}")
        if len(ours.words) >= 2:
            yield ours, theirs
    if failed:
        log.warning("sentences with no parse count as missed: %d, first %s", len(failed), failed[0])


def _joined(fragments: Iterable[Sentence]) -> Sentence:
    whole = Sentence((), (), ())
    for part in fragments:
        shift = len(whole.words)
        spans = tuple((start + shift, end + shift, label) for start, end, label in part.spans)
        whole = Sentence(whole.words + part.words, whole.tags + part.tags, whole.spans + spans)
    return whole
