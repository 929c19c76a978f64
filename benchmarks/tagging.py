"""`fit --find` and `tag` beside a fine-tuned BERT tagger and spaCy's NER: exact-match F1 and CPU seconds.

  python -m benchmarks.tagging crossner/ai crossner/politics --spacy spacy-env/bin/python --keep runs

Each folder has train.txt, dev.txt and test.txt. Every system has its default settings and the training file
alone. The time to fit includes importing the system's libraries and loading its weights.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from seqeval.metrics import f1_score, precision_score, recall_score
from tabulate import tabulate
from transformers import AutoModel, AutoTokenizer

from baselines.runtime.files import write_atomically
from benchmarks import tagger_peers
from benchmarks.tagger_peers import bio_tags
from probing import fit_classifier, load_classifier
from probing.cli.main import launch
from probing.corpora.loading import load_corpus
from probing.embedding import DEFAULT

SYSTEMS = ("ours", "bert", "spacy")
TIMED_SENTENCES = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR")
    parser.add_argument("--only", nargs="+", choices=SYSTEMS, default=SYSTEMS)
    parser.add_argument("--spacy", default=sys.executable, metavar="PYTHON", help="one that has spaCy")
    parser.add_argument("--vectors", default="en_core_web_md", help="spaCy's (default: %(default)s)")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="store each run here, and reuse those found")
    parser.add_argument("--scale", action="store_true", help="instead, time `tag` on 1 and 10 times a text")


def ours(folder, test):
    """The whole command `fit`, and then `tag` on the test sentences."""
    with tempfile.TemporaryDirectory() as scratch:
        out, before = Path(scratch, "tagger.safetensors"), sum(os.times()[2:4])
        flags = ["--find", "--data", folder / "train.txt", "--out", out, "--device", "cpu"]
        subprocess.run([sys.executable, "-m", "probing.fit", *flags], stdout=sys.stderr, check=True)
        fit, classifier = sum(os.times()[2:4]) - before, load_classifier(out)
    classifier.tag(["The weights load at the first text."])
    frame, seconds = timed(classifier.tag, [sentence.words for sentence in test])
    predicted = [[] for _ in test]
    for row in frame.itertuples():
        predicted[row.row].append((row.start, row.end, row.prediction))
    speed = against_forward_pass(
        classifier, [" ".join(sentence.words) for sentence in test[:TIMED_SENTENCES]]
    )
    return {"predicted": predicted, "fit": fit, "tag": seconds, "speed": speed}


def against_forward_pass(classifier, texts):
    """The CPU time of tagging raw text, over that of transformers' forward pass on ready, sorted batches."""
    name = classifier.description.model
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
    ordered = sorted(texts, key=lambda text: len(tokenizer(text).input_ids))
    parts = (ordered[start : start + 16] for start in range(0, len(texts), 16))
    batches = [tokenizer(part, padding=True, return_tensors="pt") for part in parts]
    with torch.inference_mode():
        model(**batches[0])
        _, bare = timed(lambda: [model(**batch)[0].shape for batch in batches])
    return timed(classifier.tag, texts)[1] / bare


def scale(folder):
    """CPU time and peak memory of the command `tag`. Its model is cheap, so that all else shows."""
    text = "".join(" ".join(s.words) + "\n" for s in load_corpus(folder / "dev.txt").sentences)
    with tempfile.TemporaryDirectory() as scratch:
        out, notes = Path(scratch, "tagger.safetensors"), Path(scratch, "notes.txt")
        fit_classifier(folder / "train.txt", find=True, model=DEFAULT.model, layer=1, folds=3, out=out)
        for content in "One sentence.", 2 * text, 20 * text:
            notes.write_text(content, "utf-8")
            line = [sys.executable, "-m", "probing.tag", out, notes, "--device", "cpu"]
            _, status, usage = os.wait4(subprocess.Popen(line, stdout=subprocess.DEVNULL).pid, 0)
            assert not status
            seconds, words = usage.ru_utime + usage.ru_stime, len(content.split())
            print(f"{words:,} words: {seconds:.1f} s, {usage.ru_maxrss / 1024:.0f} MiB", flush=True)


def timed(work, *arguments):
    start = time.process_time()
    return work(*arguments), time.process_time() - start


def peer(name, train, test, args):
    job = {"peer": name, "vectors": args.vectors, "test": [sentence.words for sentence in test]}
    job["train"] = [(sentence.words, sentence.spans) for sentence in train]
    line = [args.spacy if name == "spacy" else sys.executable, "-I", tagger_peers.__file__]
    return json.loads(subprocess.check_output(line, input=json.dumps(job).encode()))


def run(args: argparse.Namespace) -> None:
    if args.scale:
        return scale(args.folders[0])
    rows = []
    for folder in args.folders:
        train, test = (load_corpus(folder / f"{part}.txt").sentences for part in ("train", "test"))
        for name in args.only:
            kept = args.keep and args.keep / f"{folder.name}-{name}.json"
            if kept and kept.exists():
                found = json.loads(kept.read_text())
            else:
                found = ours(folder, test) if name == "ours" else peer(name, train, test, args)
                if kept:
                    write_atomically(kept, json.dumps(found))
            gold = [bio_tags(s.words, s.spans) for s in test]
            tags = [bio_tags(s.words, spans) for s, spans in zip(test, found["predicted"], strict=True)]
            scores = [100 * score(gold, tags) for score in (precision_score, recall_score, f1_score)]
            rows.append([folder.name, name, *scores, found["fit"], found["tag"], found.get("speed")])
    header = ["", "", "Precision", "Recall", "F1", "Fit, s", "Tag, s", "Tag / forward pass"]
    print(tabulate(rows, header, floatfmt=[".1f"] * 7 + [".2f"]))


if __name__ == "__main__":
    raise SystemExit(launch(__doc__, add_arguments, run))
