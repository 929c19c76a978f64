"""Show why some transformers score low on the suite's similarity task, using transformers alone.

  python -m scripts.explain_similarity --data-dir DIR

A phrase's vector is the mean of its pieces, and a score is Pearson's r × 100 on dev. The columns after the
first are of the middle layer. `standardised` first gives each dimension mean 0 and variance 1. `top
dimension` is the largest share of the variance that one dimension has. `first piece` is that piece's median
norm, over that of the last piece. `split` is the share of phrases whose first word has several pieces.

A model whose pieces depend on the space before a word is run again with a space before each phrase, and one
that has no start token with that too.
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.stats import pearsonr, zscore
from sklearn.metrics.pairwise import paired_cosine_distances
from tabulate import tabulate
from transformers import AutoModel, AutoTokenizer

from baselines.runtime.settings import Runtime
from probing.cli.launch import launch
from probing.sweep.suite import TRANSFORMERS, load_data

Pairs = list[tuple[str, str, float]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="*", default=TRANSFORMERS, help="(default: the suite's)")
    parser.add_argument("--data-dir", type=Path, metavar="DIR", help="as in `suite`")


def run(args: argparse.Namespace) -> None:
    terms = load_data("bird", args.data_dir, Runtime()).dev
    pairs = [
        (" ".join(term.words), " ".join(words), score) for term in terms for words, score in term.related
    ]
    rows = []
    for name in args.models:
        tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name).float()
        starts = {name: ""}
        if tokenizer.tokenize("cat") != tokenizer.tokenize(" cat"):
            starts["with a space"] = " "
        if not tokenizer.num_special_tokens_to_add():
            starts["with a start token"] = tokenizer.bos_token
            starts["with both"] = tokenizer.bos_token + " "
        rows += [{"model": how} | measure(tokenizer, model, pairs, start) for how, start in starts.items()]
    print(tabulate(rows, headers="keys", floatfmt=".1f"))


def measure(tokenizer: Any, model: Any, pairs: Pairs, start: str) -> dict[str, float]:
    phrases = sorted({phrase for pair in pairs for phrase in pair[:2]})
    lowest, pieces = zip(*(states(tokenizer, model, start + phrase) for phrase in phrases), strict=True)
    vectors, row = np.stack([own.mean(0) for own in pieces]), {p: n for n, p in enumerate(phrases)}
    first_words = [tokenizer.tokenize(" " * start.endswith(" ") + phrase.split()[0]) for phrase in phrases]
    left, right = [row[first] for first, _, _ in pairs], [row[second] for _, second, _ in pairs]

    def pearson(vectors: np.ndarray) -> float:
        cosines = 1 - paired_cosine_distances(vectors[left], vectors[right])
        return 100 * pearsonr(cosines, [score for _, _, score in pairs]).statistic

    return {
        "layer 1": pearson(np.stack([own.mean(0) for own in lowest])),
        "middle layer": pearson(vectors),
        "standardised": pearson(zscore(vectors)),
        "top dimension, %": 100 * vectors.var(0).max() / vectors.var(0).sum(),
        "first piece": float(np.median([np.linalg.norm(own[0]) / np.linalg.norm(own[-1]) for own in pieces])),
        "split, %": 100 * sum(len(own) > 1 for own in first_words) / len(phrases),
    }


@torch.inference_mode()
def states(tokenizer: Any, model: Any, text: str) -> tuple[np.ndarray, np.ndarray]:
    """Layer 1 and the middle layer, each (pieces, width), without the special tokens."""
    inputs = tokenizer(text, return_tensors="pt")
    layers = model(**inputs, output_hidden_states=True).hidden_states
    ordinary = ~torch.isin(inputs["input_ids"][0], torch.tensor(tokenizer.all_special_ids))
    return layers[1][0, ordinary].numpy(), layers[len(layers) // 2][0, ordinary].numpy()


if __name__ == "__main__":
    raise SystemExit(launch(__doc__, add_arguments, run))
