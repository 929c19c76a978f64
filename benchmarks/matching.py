"""`match` beside RapidFuzz, TF-IDF and sentence-transformers, on the same names.

  python -m benchmarks.matching accuracy     the suite's AutoFJ tables: accuracy, calibration and duplicates
  python -m benchmarks.matching others       model-labelled lists, and those of --melo, --obo and --abt-buy
  python -m benchmarks.matching encoding     names a second, against sentence-transformers
  python -m benchmarks.matching scale --names FILE     10,000 names against 100,000, and a tenth of that

Times are CPU seconds. The encoder flags apply to `match` alone; the peer is always --peer.
"""

from __future__ import annotations

import argparse
import csv
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from rapidfuzz import fuzz, process, utils
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import pair_confusion_matrix
from tabulate import tabulate

from probing import match_phrases
from probing.cli import flags
from probing.cli.main import launch
from probing.embedding import DEFAULT
from probing.matching.search import CachedVectors
from scripts.fit_matcher import Table, altered, autofj, halves

MODEL_LABELLED = Path(__file__).with_name("model_labelled_names.csv")
SURE = 0.8


@cache
def sentence_transformer(name: str):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(name, device="cpu")


def peers(table: Table, model: str) -> dict[str, np.ndarray]:
    """Each peer's choice for each name, as its documentation would have it done."""
    ratios = process.cdist(table.names, table.entries, scorer=fuzz.WRatio, processor=utils.default_process)
    tfidf = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), sublinear_tf=True).fit(table.entries)
    spelling = (tfidf.transform(table.names) @ tfidf.transform(table.entries).T).toarray()
    names, entries = (
        sentence_transformer(model).encode(texts, normalize_embeddings=True)
        for texts in (table.names, table.entries)
    )
    scores = {"RapidFuzz": ratios, "TF-IDF": spelling, "sentence-transformers": names @ entries.T}
    return {peer: score.argmax(1) for peer, score in scores.items()}


def outcomes(table: Table, args: argparse.Namespace, settings: dict) -> dict[str, np.ndarray]:
    """Whether each method is right on each name. Then `match` again, without each half of the entries."""
    entries, found = np.array(table.entries, object), defaultdict(list)
    right = entries[table.answers]
    for peer, choices in peers(table, args.peer).items() if args.peer else ():
        found[peer] = entries[choices] == right
    found["match"] = match_phrases(table.names, table.entries, **settings).match_phrase == right
    for rows in halves(table, random.Random(0)):
        answers = match_phrases(table.names, entries[rows], **settings)
        found["probability"] += list(answers.probability)
        found["halved"] += list(answers.match_phrase == right)
    return {key: np.array(values) for key, values in found.items()}


def compare(tables: dict[str, Table], args: argparse.Namespace, settings: dict) -> None:
    results = {name: outcomes(table, args, settings) for name, table in tables.items()}
    keys = list(next(iter(results.values())))
    results["All"] = whole = {key: np.concatenate([part[key] for part in results.values()]) for key in keys}
    rows = []
    for name, found in results.items():
        sure = found["halved"][found["probability"] >= SURE]
        row = {"Table": name, "Names": len(found["match"])}
        row |= {key: 100 * found[key].mean() for key in keys if key not in ("probability", "halved")}
        row |= {f"Half removed: {SURE} or more": len(sure), "Right": 100 * sure.mean() if len(sure) else None}
        rows.append(row)
    print(tabulate(rows, "keys", floatfmt=".1f"), end="\n\n")
    bins, rows = np.digitize(whole["probability"], [0.2, 0.4, 0.6, SURE, 0.9]), []
    for chosen in (bins == number for number in np.unique(bins)):
        chances = whole["probability"][chosen]
        span = f"{chances.min():.2f} to {chances.max():.2f}"
        rows.append([span, len(chances), 100 * chances.mean(), 100 * whole["halved"][chosen].mean()])
    print(
        tabulate(rows, ["Probability, half removed", "Answers", "Mean", "Right"], floatfmt=".1f"), end="\n\n"
    )


def duplicates(tables: dict[str, Table], settings: dict) -> None:
    """Each table's names in one list with their entries, and with as many other entries, or all."""
    for title in ("as many other entries", "all other entries"):
        counts, largest = np.zeros((2, 2)), 0
        for table in tables.values():
            others = sorted(set(range(len(table.entries))) - set(table.answers))
            if title.startswith("as many"):
                others = random.Random(0).sample(others, min(len(others), len(table.names)))
            rows = [*sorted(set(table.answers)), *others]
            groups = match_phrases([*table.names, *(table.entries[row] for row in rows)], **settings).group
            counts += pair_confusion_matrix([*table.answers, *rows], groups)
            largest = max(largest, groups.value_counts().max())
        precision, recall = 100 * counts[1, 1] / counts[:, 1].sum(), 100 * counts[1, 1] / counts[1].sum()
        print(f"Duplicates, {title}: precision {precision:.1f}, recall {recall:.1f}, largest group {largest}")


def other_tables(args: argparse.Namespace) -> dict[str, Table]:
    pairs: dict[str, dict[str, list[str]]] = defaultdict(dict)  # Each list's entries, with their variants.
    for row in csv.DictReader(MODEL_LABELLED.read_text("utf-8").splitlines()):
        pairs[f"{row['list']} (model-labelled)"][row["entry"]] = row["variants"].split("|")
    for path in args.obo:
        for term in path.read_text("utf-8").split("[Typedef]")[0].split("[Term]")[1:]:
            if "is_obsolete: true" not in term:
                name, synonyms = (
                    re.findall("\nname: (.*)", term)[0],
                    re.findall('synonym: "(.*)" EXACT', term),
                )
                pairs[path.stem][name] = [text for text in synonyms if text.lower() != name.lower()]
    for folder in args.melo:
        queries, labels, answers = (
            [line.split("\t") for line in (folder / f"{name}.tsv").read_text("utf-8").splitlines()]
            for name in ("queries", "corpus_elements", "annotations")
        )
        # Headings of groups have no second label, and repeat the occupations, as `Photographers` does.
        occupations = {key.removesuffix("_001") + "_000" for key, _ in labels if key.endswith("_001")}
        preferred = {key: label for key, label in labels if key in occupations}
        pairs[folder.name] = {label: [] for label in preferred.values()}
        right = {query: preferred[key] for query, _, key, _ in answers if key in preferred}
        for query, text in queries:
            if query in right:
                pairs[folder.name][right[query]].append(text)
    if args.abt_buy:
        abt, buy = (pd.read_csv(args.abt_buy / f"AbtBuy_{shop}.csv") for shop in ("Abt", "Buy"))
        for key, title in abt.drop_duplicates("unique_id", keep=False)[["unique_id", "title"]].values:
            pairs["Abt-Buy"][title] = list(buy.title[buy.unique_id == key])
    tables = {}
    for name, entries in pairs.items():
        asked = [(text, row) for row, variants in enumerate(entries.values()) for text in variants]
        asked = random.Random(0).sample(asked, min(len(asked), 600))
        tables[name] = Table(list(entries), [text for text, _ in asked], [row for _, row in asked])
    return tables


def encoding(args: argparse.Namespace) -> None:
    """The first time that names are seen, so with the cost of writing the cache."""
    names = [name for table in autofj(args, "dev").values() for name in table.entries[:200]]
    encoder, peer = flags.encoder_from(args), sentence_transformer(args.peer)
    with tempfile.TemporaryDirectory() as folder:
        methods = {
            "match": CachedVectors(encoder, folder),
            "match, cached": CachedVectors(encoder, folder),
            "sentence-transformers": peer.encode,
            "sentence-transformers, batches of 256": lambda texts: peer.encode(texts, batch_size=256),
        }
        for title, encode in methods.items():
            encode(["to load the model"])
            start = time.process_time()
            encode(names)
            print(f"{title}: {len(names) / (time.process_time() - start):,.0f} names a second")


def scale(args: argparse.Namespace) -> None:
    """The whole command, with an empty cache and again. The names are entries with an error in them."""
    lines, rng = list(dict.fromkeys(args.names.read_text("utf-8").splitlines())), random.Random(0)
    for size in args.sizes:
        entries = rng.sample([line for line in lines if any(map(str.isalpha, line))], size)
        with tempfile.TemporaryDirectory() as scratch:
            names = [altered(entry, rng) for entry in entries[: size // 10]]
            for file, texts in (("names.txt", names), ("entries.txt", entries)):
                Path(scratch, file).write_text("\n".join(texts), "utf-8")
            line = [sys.executable, "-m", "probing.match", f"{scratch}/names.txt", "--cache-dir", scratch]
            line += ["--among", f"{scratch}/entries.txt"]
            for run in ("first run", "second run"):
                status, usage = os.wait4(subprocess.Popen(line, stdout=subprocess.DEVNULL).pid, 0)[1:]
                if status:
                    raise SystemExit(1)
                peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
                seconds = usage.ru_utime + usage.ru_stime
                print(
                    f"{len(names):,} against {size:,}, {run}: {seconds:.0f} s, {peak / 1e9:.2f} GB",
                    flush=True,
                )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("part", choices=("accuracy", "others", "encoding", "scale"))
    parser.add_argument("--data-dir", metavar="DIR", help="as for suite")
    parser.add_argument("--split", choices=("dev", "test"), default="test")
    parser.add_argument("--peer", default=DEFAULT.model, help="sentence-transformers' model; '' for no peers")
    parser.add_argument("--melo", nargs="+", type=Path, default=[], metavar="DIR", help="datasets of MELO")
    parser.add_argument("--obo", nargs="+", type=Path, default=[], metavar="FILE", help="ontologies")
    parser.add_argument("--abt-buy", type=Path, metavar="DIR", help="holds it as dedupe-examples does")
    parser.add_argument("--names", type=Path, metavar="FILE", help="for scale: a name on each line")
    parser.add_argument("--sizes", nargs="+", type=int, default=[10_000, 100_000], help="of the dictionaries")
    flags.add_encoder_flags(parser)


def run(args: argparse.Namespace) -> int:
    if args.part in ("encoding", "scale"):
        (encoding if args.part == "encoding" else scale)(args)
        return 0
    settings = {"encoder": flags.encoder_from(args), "cache_dir": args.cache_dir}
    tables = other_tables(args) if args.part == "others" else autofj(args, args.split)
    compare(tables, args, settings)
    if args.part == "accuracy":
        duplicates(tables, settings)
    return 0


if __name__ == "__main__":
    raise SystemExit(launch(__doc__, add_arguments, run))
