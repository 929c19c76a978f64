"""The script that a researcher would write: one batched transformers pass, NumPy pooling, scikit-learn."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from transformers import AutoModel, AutoTokenizer

from baselines import Variant
from baselines.encoder import Sentences, Spans


@dataclass
class Encoded:
    states: np.ndarray  # (layers + 1, pieces, width)
    starts: np.ndarray  # the first piece of each word, and then the place of [SEP]


def forward(name: str, sentences: Sentences, device: str) -> list[Encoded]:
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name).to(device)
    order = sorted(range(len(sentences)), key=lambda number: len(sentences[number]))
    encoded = {}
    for start in range(0, len(order), 32):
        numbers = order[start : start + 32]
        batch = tokenizer(
            [sentences[n] for n in numbers], is_split_into_words=True, padding=True, return_tensors="pt"
        )
        with torch.inference_mode():
            states = (
                torch.stack(model(**batch.to(device), output_hidden_states=True).hidden_states, 1)
                .cpu()
                .numpy()
            )
        for row, number in enumerate(numbers):
            words, length = batch.word_ids(row), int(batch["attention_mask"][row].sum())
            starts = [words.index(word) for word in range(len(sentences[number]))]
            encoded[number] = Encoded(states[row, :, :length].copy(), np.array([*starts, length - 1]))
    return [encoded[number] for number in range(len(sentences))]


def pool(encoded: Sequence[Encoded], spans: Spans, variant: Variant) -> np.ndarray:
    rows = []
    for sentence, own in zip(encoded, spans, strict=True):
        pieces, starts = sentence.states[list(variant.layers)], sentence.starts
        words = np.add.reduceat(pieces, starts, axis=1)[:, :-1] / np.diff(starts)[:, None].astype(np.float32)
        for start, end in own:
            inside = (
                words[:, start:end] if variant.subwords == "mean" else pieces[:, starts[start] : starts[end]]
            )
            parts = []
            for name in variant.pool.split("+"):
                if name == "heuristic":
                    first, last = inside[:, 0], inside[:, -1]
                    parts += [first, last, first * last, first - last]
                elif name in ("cls", "eos"):
                    parts.append(pieces[:, 0 if name == "cls" else -1])
                else:
                    parts.append(inside.max(1) if name == "max" else inside.mean(1))
            rows.append(np.concatenate(parts, axis=1).ravel())
    return np.stack(rows)


def probe(train: np.ndarray, labels: Sequence[str], test: np.ndarray, strength: float) -> np.ndarray:
    model = make_pipeline(StandardScaler(), LogisticRegression(C=strength, max_iter=5000))
    return model.fit(train, labels).predict(test)


def cluster(vectors: np.ndarray, k: int, seeds: int) -> list[KMeans]:
    return [KMeans(k, n_init=1, random_state=seed).fit(vectors) for seed in range(seeds)]
