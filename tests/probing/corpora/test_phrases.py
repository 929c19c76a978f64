"""The rows that `predict`, `embed` and `nearest` read."""

import io
import json
import random
import sys

import pandas as pd
import pytest

from baselines.encoder import text_of
from baselines.errors import UserError
from probing.corpora import raw_text
from probing.corpora.csv_output import csv_text
from probing.corpora.loading import load_corpus
from probing.corpora.passages import read_passages
from probing.corpora.phrases import read_phrases

TEXT = "Ada Stone left Oslo, twice."
WORDS = ("Ada", "Stone", "left", "Oslo", ",", "twice", ".")
SPANS = [[0, 9, "PER"], [15, 19, "LOC"]]
TAGS = ["B-PER", "I-PER", "O", "B-LOC", "O", "O", "O"]


def rows_of(path, **options):
    return [row for chunk in read_phrases(path, **options).chunks() for row in chunk]


def test_rows_keep_their_cells_and_lines(write):
    path = write(
        f'Id,Text,Phrase,Note\n007,"{TEXT}",Oslo," a\nb"\n\n008,,the cat\n,,,\n007,"{TEXT}",Oslo,\n', "a.csv"
    )
    assert read_phrases(path).header == ("Id", "Text", "Phrase", "Note")
    assert [row[1:-1] for row in rows_of(path, chunk_rows=2)] == [
        (2, ("007", TEXT, "Oslo", " a\nb"), "Oslo", WORDS, (3, 4), ""),
        (5, ("008", "", "the cat", ""), "the cat", ("the", "cat"), (0, 2), ""),
        (7, ("007", TEXT, "Oslo", ""), "Oslo", WORDS, (3, 4), ""),
    ]
    assert text_of(rows_of(path)[0].words) == TEXT


@pytest.mark.parametrize(
    ("name", "text", "phrases"),
    [
        ("a.txt", 'text\n\n"Oslo", Norway\nphrase\n', ["text", '"Oslo", Norway', "phrase"]),
        ("a.txt", "[sic] again\n{x}\n", ["[sic] again", "{x}"]),
        ("a.txt", "(the) cat\nvitamin B-12\nred dog\n", ["(the) cat", "vitamin B-12", "red dog"]),
        ("a.txt", "name, type\ncat\ndog\n", ["name, type", "cat", "dog"]),
        ("a.txt", "phrase\ncat\nphrase\n", ["cat", "phrase"]),
        ("a.csv", "Term\nSmith, John\nTerm\n", ["Smith, John", "Term"]),
        ("a.csv", 'cat\n\nname\n"a, b"\n1,000 mg\nphrase\n', ["cat", "name", "a, b", "1,000 mg", "phrase"]),
        ("a.csv", "cat;;\ndog;;\n;;\n", ["cat", "dog"]),
        ("a.csv", 'phrase\ncat\n""\ndog\n', ["cat", "", "dog"]),
        ("a.csv", "My list\n\nphrase\ncat\n", ["cat"]),
        ("a.csv", "```csv\ncat\ndog\n```\n", ["cat", "dog"]),
        ("a.csv", "id,drug\n1,aspirin\n2,codeine\n", ["aspirin", "codeine"]),
        ("a.csv", "id,part\n1,KX-620\n2,3M\n3,7-11\n", ["KX-620", "3M", "7-11"]),
        ("a.tsv", "a, b\nc, d\n", ["a, b", "c, d"]),
        ("a.txt", "vitamin B\nvitamin C\ntype O\nplan B\n", ["vitamin B", "vitamin C", "type O", "plan B"]),
        ("a.txt", "vitamin B\nvitamin C\n\ntype O\n", ["vitamin B", "vitamin C", "type O"]),
        ("a.tsv", "phrase\tblood\nAda\tA\nBo\tO\n\nCy\tO\n", ["Ada", "Bo", "Cy"]),
        ("a.json", '["phrase", "a, \\"b\\"", null, 7]', ["phrase", 'a, "b"', "", "7"]),
        ("a.txt", '[\n "type O",\n "caf\\u00e9"\n]\n', ["type O", "café"]),
        ("a.jsonl", '"phrase"\n\n"5\\" nail"\n', ["phrase", '5" nail']),
        ("piped", '"cat"\n"dog"\n', ["cat", "dog"]),
        ("a.txt", '"cat"\n"dog"\n', ['"cat"', '"dog"']),
        ("a.tsv", 'phrase\tlabel\n"open\ta\nflu\tb\n5"\ta\ngout\tb\n', ['"open', "flu", '5"', "gout"]),
        ("a.tsv", 'phrase\tnote\ncat\t"a\nflu\tb\n5"\tc\n', ["cat", "flu", '5"']),
        ("a.tsv", 'phrase\tlabel\n"two\nlines"\ta\n', ["two\nlines"]),
        ("a.csv", 'phrase,label\n"one, 1,000,\ntwo",a\n', ["one, 1,000,\ntwo"]),
        ("a.csv", 'text\n"It rained.\nWe left."\n', ["It rained.\nWe left."]),
    ],
)
def test_a_single_column_loses_no_row(write, name, text, phrases):
    assert [row.phrase for row in rows_of(write(text, name))] == phrases


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'phrase,label\n"open,a\nflu,b\nnail 5",a\ngout,b\n'),
        ("a.csv", 'phrase, label\n"open, a\nflu, b\nnail 5", a\n'),
        ("a.csv", 'phrase;label\n"open;a\nnail 5";a\n'),
        ("a.csv", 'phrase\n"open\nflu\nnail 5"\ngout\n'),
        ("a.tsv", 'cat\n"open\nflu\nnail 5"\ngout\n'),
        ("a.json", '["cat",\n"dog'),
        ("a.jsonl", '"cat"\n{"phrase": "dog"}\n'),
    ],
)
def test_rows_that_would_be_lost_are_refused_with_their_line(write, name, text):
    with pytest.raises(UserError, match=f"{name}, line 2"):
        read_phrases(write(text, name))


@pytest.mark.parametrize("read", [read_phrases, load_corpus])
@pytest.mark.parametrize("text", ["a\tA\nb\tB\nc\tO\n" * 8, "vitamin B\ntype O\nplan B\n"])
def test_bare_tags_without_signs_of_text_need_the_format(write, read, text):
    with pytest.raises(UserError, match="--format bio"):
        read(write(text, "a.txt"))
    read(write(text, "a.txt"), format="bio")


@pytest.mark.parametrize("text", ["Ada B\nLee I\nleft O\n\nGo O\n", "Ada B\nLee I\nleft O\n. O\nBo B\n"])
def test_bare_tags_in_running_text_are_read_and_the_log_says_so(write, text, caplog):
    assert rows_of(write(text, "a.txt"))[0].phrase == "Ada Lee"
    assert "BIO" in caplog.text


def test_a_single_column_of_a_workbook_or_parquet_file(tmp_path):
    frame = pd.DataFrame({"drug": ["aspirin", "name", None, "codeine"]})
    frame.to_excel(tmp_path / "a.xlsx", header=False, index=False, startcol=1)
    frame.to_parquet(tmp_path / "a.parquet")
    assert [row.phrase for row in rows_of(tmp_path / "a.xlsx")] == ["aspirin", "name", "codeine"]
    assert [row.phrase for row in rows_of(tmp_path / "a.parquet")] == ["aspirin", "name", "", "codeine"]


@pytest.mark.parametrize("name", ["a.csv", "a.txt"])
def test_several_unknown_columns_are_asked_for(write, name):
    with pytest.raises(UserError, match="--columns"):
        read_phrases(write("aspirin\tpill\ncodeine\tsyrup\n", name))


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("vendor,country", "Shell,NL\nSiemens,DE\n"),
        ("unique_id,price", "1,\n2,\n3,\n4,$5\n"),
        ("id,price", '1,$44.00\n2,"1.029,00 €"\n3,\n4,unknown\n'),
        ("id,price", "1,USD 44\n2,29 EUR\n"),
        ("id,sold", "1,01/02/2024 10:30\n2,02/02/2024 9:00\n"),
    ],
)
def test_a_table_with_no_column_of_phrases_is_refused_with_its_headers(write, header, rows, caplog):
    with pytest.raises(UserError, match=".*".join([*header.split(","), "--columns"])):
        read_phrases(write(f"{header}\n{rows}", "a.csv"))
    assert not caplog.text


@pytest.mark.parametrize("name", ["export.json", "export.txt"])
@pytest.mark.parametrize("text", ['[\n {\n  "a": "b"\n }\n]\n', '{"query": "a"}\n', '{\n"a": 1}'])
def test_json_is_no_list_of_phrases(write, name, text):
    with pytest.raises(UserError, match=name):
        read_phrases(write(text, name))


def test_a_bad_row_has_a_cause_and_stops_no_other(write):
    lines = ["a b,,,", "a a,a,,", "a b,c,,", "a b,,2,9", "a b,,x,1", "a b,a,,,more", "a b,b,,", "a b,,0,1"]
    path = write("\n".join(["text,phrase,start,end", *lines]), "a.csv")
    rows, causes = rows_of(path), ["empty", "2 times", "does not occur", "outside", "number", "more cells"]
    assert all(cause in row.problem for cause, row in zip(causes, rows, strict=False))
    assert [(row.span, row.problem) for row in rows[6:]] == [((1, 2), ""), ((0, 1), "")]
    assert "more" in rows[5].cells[-1] and read_phrases(path).problem_count == 6
    assert rows_of(path, skip_bad=True) == rows[6:]
    assert rows_of(path, context=False)[1].words == ("a",)


def test_offsets_inside_a_word_get_one_warning(write, caplog):
    path = write("text,start,end\nHe took it,0,2\nHe took it,4,6\nHe took it,3,6\n", "a.csv")
    assert [row.phrase for row in rows_of(path)] == ["He", "oo", "too"]
    [warning] = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert "line 3" in warning


CORPORA = {
    "a.txt": "".join(f"{word} {tag}\n" for word, tag in zip(WORDS, TAGS, strict=True)),
    "words.jsonl": json.dumps({"words": WORDS, "spans": [[0, 2, "PER"], [3, 4, "LOC"]]}),
    "tokens.jsonl": json.dumps({"tokens": WORDS, "ner_tags": TAGS}),
    "doccano.jsonl": json.dumps({"text": TEXT, "label": SPANS}),
    "a.ann": "T1\tPER 0 9\tAda Stone\nT2\tLOC 15 19\tOslo\n",
    "a.mrg": "(S (NP (NNP Ada) (NNP Stone)) (VP (VBD left) (NP (NNP Oslo))))",
}


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize("name", CORPORA)
def test_a_corpus_gives_the_spans_that_fit_reads(write, name, piped, monkeypatch):
    path = write(CORPORA[name], name)
    if name == "a.ann":
        write(TEXT, "a.txt")
    elif piped:
        monkeypatch.setattr(sys, "stdin", io.StringIO(CORPORA[name]))
    corpus = load_corpus(path)
    expected = [
        (s.words, (i, j), label) for s in corpus.sentences for i, j, label in s.phrases(corpus.shortest_span)
    ]
    rows = rows_of("-" if piped and name != "a.ann" else path)
    assert len(rows) > 1 and [(row.words, row.span, row.cells[-1]) for row in rows] == expected
    assert all(text[int(i) : int(j)] == phrase for text, i, j, phrase, _ in (row.cells for row in rows))


def test_a_long_pipe_is_read_whole(monkeypatch):
    monkeypatch.setattr(
        sys, "stdin", io.StringIO("phrase,id\n" + "".join(f"cat,{n}\n" for n in range(1_200)))
    )
    assert [row.cells[1] for row in rows_of("-", chunk_rows=500)] == list(map(str, range(1_200)))


def long_text_and_spans(seed, count):
    generator = random.Random(seed)
    text = " ".join(
        generator.choices(["Dr. Lee", "don't", "anti-war", "left.", "It", "rained,", "北京", "so\n"], k=300)
    )
    starts = [generator.randrange(len(text) - 30) for _ in range(count)]
    return text, [(start, start + generator.choice([4, 5, 8, 25])) for start in starts]


@pytest.mark.parametrize("seed", range(3))
def test_each_span_is_placed_as_if_it_were_alone(write, seed):
    text, spans = long_text_and_spans(seed, 60)
    rows = rows_of(write(csv_text(["text", "start", "end"], [(text, *span) for span in spans]), "a.csv"))
    for row, span in zip(rows, spans, strict=True):
        sentences, [(home, expected)] = raw_text.place_spans(text, [span])
        assert (text_of(row.words), row.words, row.span) == (
            text_of(words := sentences[home].words),
            words,
            expected,
        )


def test_a_text_is_not_split_again_for_each_row(write, monkeypatch):
    text, spans = long_text_and_spans(0, 60)
    tokenizer, lengths = raw_text.tokenizers()[0], []
    split = tokenizer.span_tokenize
    monkeypatch.setattr(tokenizer, "span_tokenize", lambda part: lengths.append(len(part)) or split(part))
    read_phrases(write(csv_text(["text", "start", "end"], [(text, *span) for span in spans]), "a.csv"))
    assert len(text) <= sum(lengths) < 6 * len(text)


def test_our_own_csv_reads_back_as_the_same_text(write):
    generator = random.Random(0)
    phrases = ["=1+1", "'tis", "''", "NA", "-1", "- x", "'=1", "@a'"]
    phrases += ["".join(generator.choices("'=-1a ", k=4)).strip() or "a" for _ in range(200)]
    path = write(csv_text(["phrase", "prediction"], [(phrase, "x") for phrase in phrases]), "a.csv")
    assert [row.cells[0] for row in rows_of(path)] == phrases


def test_a_users_quotation_marks_stay(write):
    phrases = ["'tis", "'-'", "'' he said", "'@home' page"]
    assert [row.phrase for row in rows_of(write("\n".join(["phrase", *phrases]), "a.csv"))] == phrases


@pytest.mark.parametrize(
    "text",
    [
        "qid,label\nQ1,aspirin\nQ2,left knee\n",
        "code,label\nno,Norway\nse,Sweden\n",
        "item,label\nhttp://example.org/a,aspirin\nhttp://example.org/b,left knee\n",
        "gloss,label\n" + "".join(f"the letter {c},{c}{c}\n" for c in "abcdefghijklmnopqrstuvwxyz"),
    ],
)
def test_keys_beside_a_vocabularys_labels_are_not_taken_for_phrases(write, text):
    with pytest.raises(UserError, match="--columns phrase=label"):
        rows_of(path := write(text, "a.csv"))
    expected = [line.split(",")[1] for line in text.splitlines()[1:]]
    assert [row.phrase for row in rows_of(path, columns="phrase=label")] == expected


@pytest.mark.parametrize(
    "text",
    ["firm,label\nShell,oil\nBig Blue,IT\n", "code,label\nE11,ill\nJ45,ill\n", "term,label\nB12,a\nQ10,b\n"],
)
def test_phrases_beside_their_classes_are_read(write, text):
    expected = [line.split(",")[0] for line in text.splitlines()[1:]]
    assert [row.phrase for row in rows_of(write(text, "a.csv"))] == expected


def test_a_unary_chain_is_scored_by_the_innermost_label_that_fit_learns(write):
    path = write("(VP (S (VP (TO to) (VB go))))")
    assert [row.label for row in rows_of(path, labelled=True)] == ["VP"]
    [[passage]] = read_passages(path, labelled=True).chunks()
    assert passage.gold == ((0, 5, "VP"),)
