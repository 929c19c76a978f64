import random

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import NearestNeighbors

from baselines.encoder import text_of
from baselines.errors import UserError
from probing import evaluate, load_encoder
from probing.corpora import load_dataset
from probing.corpora.formats.pair_tables import as_name, matched
from probing.corpora.names import Names
from probing.corpora.types import Dataset
from probing.matching.known import right_rows
from probing.report.csv_files import read_csv
from probing.sweep.config import sampled

PAIRS = [
    ("Acme Inc.", "Acme"),
    ("ACME, Ltd", "Acme"),
    ("Bolt & Co", "Bolt"),
    ("the Crux", "Crux"),
    ("NA", "007"),
]


@pytest.fixture
def write(tmp_path):
    def written(rows, header="name,entry", name="pairs.csv"):
        (path := tmp_path / name).write_text(
            header + "\n" + pd.DataFrame(rows).to_csv(index=False, header=False)
        )
        return path

    return written


def answers(dataset):
    names = (*dataset.dev, *dataset.test)
    return {text_of(name.words): [text_of(words) for words, _ in name.related] for name in names}


def entries(dataset):
    return [text_of(words) for words in dataset.dictionaries[""]]


def random_names(treebank, rng, count):
    words = sorted({word for sentence in treebank.train for word in sentence.words if word.isalpha()})
    return list(dict.fromkeys(" ".join(rng.sample(words, 3)).lower() for _ in range(count)))


@pytest.mark.parametrize("pool", ["avg", "endpoint"])
def test_the_score_is_that_of_a_plain_search_in_each_dictionary(treebank, tiny_bert, monkeypatch, pool):
    monkeypatch.setattr("probing.vectors.CHUNK_WORDS", 50)
    rng, encoder = random.Random(0), load_encoder(model=tiny_bert, pool=pool, layer=1)
    dictionaries, names, right = {}, [], []
    for key in "ba":
        texts = random_names(treebank, rng, 40)
        queries = [text.replace(rng.choice(text.split()), "box", 1) for text in texts[10:]]
        search = NearestNeighbors(n_neighbors=1, metric="cosine").fit(encoder.embed(texts))
        right += list(search.kneighbors(encoder.embed(queries))[1][:, 0] == np.arange(10, len(texts)))
        dictionaries[key] = [as_name(text).words for text in texts]
        names += [
            matched(as_name(q), [words], key)
            for q, words in zip(queries, dictionaries[key][10:], strict=True)
        ]
    dataset = Dataset("names", (), names[::2], names[1::2], False, task="matching", dictionaries=dictionaries)
    [row] = evaluate(encoder, dataset).itertuples()
    assert 0.1 < np.mean(right) < 1
    assert (row.dev_accuracy, row.test_accuracy) == pytest.approx(
        [100 * np.mean(right[n::2]) for n in (0, 1)]
    )
    assert row.ci_low < row.test_accuracy <= row.ci_high


def test_an_encoder_that_tells_nothing_apart_gets_no_credit_for_ties(write):
    frame = evaluate(load_encoder("span-length"), write([(f"name {n}", f"entry {n}") for n in range(10)]))
    assert (frame.dev_accuracy[0], frame.test_accuracy[0]) == (50, 0)


@pytest.mark.parametrize(
    ("header", "options"),
    [
        ("name,entry", {}),
        ("Mention,Canonical name", {}),
        ("phrase,label", {"format": "matching"}),
        ("Vendor,Name", {"columns": "phrase=Vendor,entry=Name"}),
        ("Vendor,Company", {"columns": "name=Vendor,entry=Company"}),
    ],
)
def test_a_table_of_names_is_its_own_dictionary(write, header, options):
    dataset = load_dataset(write(PAIRS, header), **options)
    assert (dataset.task, len(dataset.dev), entries(dataset)) == (
        "matching",
        1,
        ["007", "Acme", "Bolt", "Crux"],
    )
    assert answers(dataset) == {name: [entry] for name, entry in PAIRS}


def test_any_names_come_back_whatever_the_order_of_the_rows(write):
    rng = random.Random(0)
    for _ in range(10):
        texts = ["x" + "".join(rng.choices("ab é,;\"'.-=(7", k=6)) + f"y{n}" for n in range(16)]
        pairs = [tuple(" ".join(text.split()) for text in texts[n : n + 2]) for n in range(0, 16, 2)]
        dataset = load_dataset(write(pairs))
        assert answers(dataset) == {name: [entry] for name, entry in pairs}
        assert load_dataset(write(pairs[::-1])).dictionaries == dataset.dictionaries


def test_an_entry_is_given_by_name_or_id_and_its_synonyms_are_right_too(write):
    among = write([(1, "Acme"), (1, "Acme Corporation"), (2, "Bolt"), (3, "Crux")], "id,name", "all.csv")
    dataset = load_dataset(write([("a", "ACME"), ("b", 1), ("c", 2), ("c", "Crux"), ("d", "")]), among=among)
    both = ["Acme", "Acme Corporation"]
    assert answers(dataset) == {"a": both, "b": both, "c": ["Bolt", "Crux"]}
    assert dataset.skipped == {"no entry": 1}


def test_letter_case_parts_entries_only_where_the_dictionary_has_both(write):
    pairs = write([("feline", "Cat"), ("catalase", "CAT")])
    assert answers(load_dataset(pairs))["feline"] == ["CAT", "Cat"]
    among = write(["Cat", "CAT"], "name", "all.csv")
    assert answers(load_dataset(pairs, among=among)) == {"feline": ["Cat"], "catalase": ["CAT"]}


@pytest.mark.parametrize("ids", ["id", "code,concept_id,entity_id"])
def test_match_and_the_task_take_an_answer_for_the_same_entries(write, ids):
    known = [
        (1, "Cat"),
        (2, "CAT"),
        (2, "catalase"),
        (3, "ＩＢＭ"),
        (4, "2"),
        ("é5", "Cafe\u0301"),
        (6, "CAFÉ"),
    ]
    among = write([(*["x"] * ids.count(","), *row) for row in known], f"{ids},name", "all.csv")
    meant = {
        "Cat": {0},
        "CAT": {1, 2},
        "cat": {0, 1, 2},
        "2": {1, 2},
        " ibm": {3},
        "Café": {5},
        "e\u03015": {5},
    }
    pairs = write([(f"name {n}", n, answer) for n, answer in enumerate(meant)], "name,group,entry_id")
    assert right_rows(Names.read(pairs), Names.read(among)) == list(meant.values())
    texts = [text_of(as_name(name).words) for _, name in known]
    assert answers(load_dataset(pairs, among=among)) == {
        f"name {n}": sorted(texts[row] for row in rows) for n, rows in enumerate(meant.values())
    }


def test_a_dictionary_that_cannot_be_read_is_an_error_on_its_line(write):
    pairs, among = (
        write(PAIRS[:2] + [("Bolt & Co", "Acme")]),
        write([(1, "Acme"), (2, "")], "id,name", "all.csv"),
    )
    with pytest.raises(UserError, match="all.csv, line 3"):
        load_dataset(pairs, among=among)
    assert entries(load_dataset(pairs, among=among, skip_bad=True)) == ["Acme"]
    with pytest.raises(UserError, match="all.csv, line 1.*--among-columns"):
        load_dataset(
            pairs, among=(firms := write([("Acme", "Oslo"), ("Bolt", "Rome")], "Firma,Ort", "all.csv"))
        )
    assert entries(load_dataset(pairs, among=firms, among_columns="phrase=Firma")) == ["Acme", "Bolt"]


def test_an_entry_that_the_dictionary_lacks_is_an_error_on_its_line(write):
    pairs, among = write(PAIRS), write(["Acme", "Crux", "007"], "name", "all.csv")
    with pytest.raises(UserError, match="pairs.csv, line 4.*Bolt"):
        load_dataset(pairs, among=among)
    assert len(answers(load_dataset(pairs, among=among, skip_bad=True))) == 4


@pytest.mark.parametrize(
    ("header", "rows", "cause"),
    [
        ("phrase1,phrase2,score", [("a", "b", 1), ("c", "d", 0)], "phrase and entry"),
        ("name,match,is_match", [("a", "b", 1), ("c", "d", 0)], "is_match"),
        ("name,entry", [("a", 1), ("b", 2)], "--among"),
        ("name,entry", [("a", "b"), (" ", "c")], "line 3.*empty"),
    ],
)
def test_what_is_no_table_of_right_entries_is_refused(write, header, rows, cause):
    with pytest.raises(UserError, match=cause):
        evaluate(load_encoder("span-length"), write(rows, header), task="matching")


def test_names_are_not_scored_as_similarities(write):
    with pytest.raises(UserError, match="--task matching"):
        evaluate(load_encoder("span-length"), write(PAIRS), task="similarity")


def test_another_dictionary_is_another_dataset(write, command, tmp_path, monkeypatch):
    monkeypatch.setattr("probing.report.figures.draw", lambda plot: (b"png", b"pdf"))
    among = write(["Acme", "Bolt", "Crux", "007", "Other one"], "phrase", "all.csv")
    line = "run", "--data", write(PAIRS), "--encoder", "random", "--out", tmp_path / "out"
    assert command(*line)[0] == command(*line, "--among", among)[0] == 0
    assert "0 rows computed" in command(*line, "--among", among)[2]
    rows = read_csv(tmp_path / "out" / "nearest.csv")
    assert rows.dataset.nunique() == 2 and set(rows.status) == {"ok"}
    assert len(evaluate(load_encoder("span-length"), write(PAIRS), among=among)) == 1


def test_a_quick_sample_keeps_the_right_entries(write):
    small = sampled(load_dataset(write([(f"name {n}", f"entry {n}") for n in range(900)])))
    assert {right for (right,) in answers(small).values()} < set(entries(small)) and len(entries(small)) < 350
