"""Files that are easy to misread in silence: each is read rightly, or refused with its cause."""

import gzip
import json

import pytest

from baselines.errors import UserError
from probing.corpora import load_dataset, sources
from probing.corpora.loading import read_sentences
from probing.corpora.sources import text_files

ADA = [(["Ada", "Stone", "left"], [[0, 2, "PER"]])]


@pytest.fixture
def read(command):
    def read(path, *flags):
        status, out, err = command("data", path, "--json", *flags)
        assert status in (0, 2)
        return err if status else [(s["words"], s["spans"]) for s in map(json.loads, out.splitlines())]

    return read


def read_lines(source, encoding=None):
    return (line for file in text_files(source, encoding) for line in file.lines())


def test_cases_from_public_bug_reports(shared, read):
    for name, expected in json.loads((shared / "more-inputs/expected.json").read_bytes()).items():
        found = [
            {"words": words, "phrases": sorted(span for span in spans if span[1] - span[0] > 1)}
            for words, spans in read(shared / "more-inputs" / name)
        ]
        assert found == expected["sentences"], name


@pytest.mark.parametrize(
    "text",
    [
        "1 Ada B-PER\n2 Stone I-PER\n2.1 gone _\n3-4 left O\n3 left O\n",
        "7 0 Ada B-PER\n7 1 Stone I-PER\n7 2 left O\n",
        "news 1 Ada B-PER\nnews 2 Stone I-PER\nnews 3 left O\n",
        "1-1\t0-3\tAda\tB-PER\n1-2\t4-9\tStone\tI-PER\n1-3\t10-14\tleft\tO\n",
        "0 -DOCSTART- O\n\n1 Ada B-PER\n2 Stone I-PER\n3 left O\n",
        "ID\tWord\tTag\n1\tAda\tB-PER\n2\tStone\tI-PER\n3\tleft\tO\n",
        "LINK NE TOKEN\n_ B-PER Ada\n_ I-PER Stone\n_ O left\n",
        "Ada\t\tB-PER\nStone\t\tI-PER\nleft\tVB\tO\n",
        "Ada\t\tB-PER\nStone\tI-PER\nleft\t\tO\n",
        "Ada B-PER\n  I-PER\nStone I-PER\n  O\nleft O\n",
    ],
)
def test_layouts_of_columns(write, read, text):
    assert read(write(text)) == ADA


def test_a_new_count_is_a_new_sentence_but_a_sentence_number_is_not(write, read):
    assert read(write("0 Ada B-PER\n1 Stone I-PER\n2 left O\n" * 2)) == ADA * 2
    assert read(write("1 Ada B-PER\n1 Stone I-PER\n1 left O\n")) == ADA


def test_levels_of_nested_spans_are_found_over_all_files(write, read):
    write("Oslo B-LOC B-ORG O\nBank O I-ORG O\n\nIBM B-ORG O O\n", "books/a.tsv")
    folder = write("Ada B-PER O\n", "books/b.tsv").parent
    assert [spans for _, spans in read(folder)] == [
        [[0, 2, "ORG"], [0, 1, "LOC"]],
        [[0, 1, "ORG"]],
        [[0, 1, "PER"]],
    ]
    assert read(folder / "a.tsv", "--label-column", 3)[0][1] == [[0, 2, "ORG"]]


def test_predictions_and_chunks_are_no_levels(write, read):
    assert read(write("a B-X B-X\nb B-X B-X\nc B-X O\n"))[0][1] == [[0, 1, "X"], [1, 2, "X"]]
    write("Ada B-NP B-PER\n", "news/a.txt")
    assert read(write("it B-NP O\n", "news/b.txt").parent) == [(["Ada"], [[0, 1, "PER"]]), (["it"], [])]


@pytest.mark.parametrize(
    "tree, words",
    [
        ("(S (NP (*)) (NN (ibu kota)) (SBAR (0) (CD (0))) (Z (.)))", ["ibu kota", "0", "."]),
        (
            "( (META (ID-LOCAL a) (COMMENT )) (S (no Jón Ari (lemma Jón Ari)) (so fer (lemma fara))))",
            ["Jón Ari", "fer"],
        ),
        ("(TOP (META (NN Photo) (NN credit)))", ["Photo", "credit"]),
    ],
)
def test_leaves_of_other_treebanks(write, read, tree, words):
    assert read(write(tree))[0][0] == words


@pytest.mark.parametrize(
    "text, message",
    [
        (
            "w1 Ada B-PER\nw2 Stone I-PER\nw3 left O\n",
            "row numbers or ids (w1 w2 w3 ...). Name the column of words",
        ),
        ("(S (NN ) (VB ) (NN ) (Z .))", "3 of 4 leaves have no word"),
        ("Ada O\nleft O\n", "no labelled spans were found. Name the column of labels with --label-column"),
    ],
)
def test_an_implausible_result_is_refused(write, read, text, message):
    assert message in read(write(text))


def test_naming_the_format_and_the_words(write, read):
    assert read(write("w1 Ada B-PER\nw2 Stone I-PER\nw3 left O\n"), "--word-column", 2) == ADA
    path = write("B-PER Ada\nI-PER Stone\nO left\n")
    assert read(path, "--word-column", 2, "--format", "bio") == ADA
    assert "does not fit --format trees" in read(path, "--format", "trees")
    with pytest.raises(UserError, match="Did you mean trees"):
        load_dataset(path, format="tree")


@pytest.mark.parametrize("indent", [None, 2])
def test_statistics_beside_a_corpus_are_left_out(write, read, caplog, indent):
    write(json.dumps({"words": ADA[0][0], "spans": ADA[0][1]}), "corpus/a.json")
    path = write(json.dumps({"words": 3, "labels": {"PER": 1}}, indent=indent), "corpus/stats.json")
    assert read(path.parent) == ADA
    assert list(read_sentences([path.parent])) == [ADA[0][0]]
    assert "left out" in caplog.text and "'labels'" in read(path)


def test_a_huge_line_is_refused(write, monkeypatch):
    monkeypatch.setattr(sources, "MAX_LINE", 1_000)
    with pytest.raises(UserError, match="line 2: .*1,000"):
        list(read_lines(write(gzip.compress(b"a\n" + b"x" * 100_000))))


@pytest.mark.parametrize("name", ["sick.csv", "sick.txt"])
def test_a_table_with_unknown_headers_is_not_prose(write, name):
    path = write('pair_ID,first,second,score\n1,A dog runs,"Yes, it does",4.5\n', name)
    with pytest.raises(UserError, match="this is a table.*--columns"):
        list(read_sentences([path]))
    named = read_sentences([path], columns="sentence1=first,sentence2=second")
    assert list(named) == [["A", "dog", "runs"], ["Yes", ",", "it", "does"]]


def test_quoted_cells_lose_their_quotes(write):
    path = write('sentence\tlabel\n"Yes, it does"\tyes\n"Two\nlines"\tno\n', "a.tsv")
    assert list(read_sentences([path])) == [["Yes", ",", "it", "does"], ["Two", "lines"]]
    unquoted = write('sentence\tlabel\n"Yes"\tyes\nA 5" nail\tno\n', "b.tsv")
    assert next(read_sentences([unquoted])) == ["``", "Yes", "''"]
    assert next(read_sentences([write('"Yes, it does"\nNo\nWell\n', "c.csv")])) == ["Yes", ",", "it", "does"]


def test_nli_as_the_original_diora_reads_it(write):
    def rows(*pairs):
        return "".join(
            json.dumps({"sentence1": "a", "sentence2": s, "gold_label": g}) + "\n" for s, g in pairs
        )

    write(rows(("d", "neutral")), "nli/snli_1.0_dev.jsonl")
    folder = write(rows(("b", "neutral"), ("c", "-"), ("b", "neutral")), "nli/snli_1.0_train.jsonl").parent
    assert list(read_sentences([folder])) == [["a"], ["d"], ["b"], ["c"]]
    assert (
        list(read_sentences([folder], train_only=True, repeats=True, labelled_only=True))
        == [["a"], ["b"]] * 2
    )


def test_offsets_stay_numbers_beside_a_blank_word(command, write):
    _, out, _ = command("data", write("我\tB-P\n\tI-P\n好\tO\n", "characters.conll"), "--json")
    assert out == '{"words": ["我", "好"], "spans": [[0, 1, "P"]]}\n'
