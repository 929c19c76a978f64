import json
import random
import textwrap

import pandas as pd
import pytest

from baselines.errors import UserError
from probing.corpora.passages import read_passages
from probing.corpora.raw_text import place_spans, split_text

TEXTS = ["Well, text is here.", "Ada lives in Zürich."]


def passages(source, **reading):
    return [passage for chunk in read_passages(source, **reading).chunks() for passage in chunk]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\ufeffWell, text is here.\r\n\r\nAda lives in Zürich."),
        ("a.csv", 'Id;Sentence\n1;"Well, text is here."\n\n2;Ada lives in Zürich.\n'),
        ("piped", 'id,text\n1,"Well, text is here."\n2,Ada lives in Zürich.\n'),
        ("a.json", json.dumps(TEXTS)),
        ("a.jsonl", "\n".join(json.dumps({"text": text, "label": [[0, 3, "x"]]}) for text in TEXTS)),
        (
            "studio.json",
            json.dumps([{"data": {"text": text}, "annotations": [{"result": []}]} for text in TEXTS]),
        ),
        ("a.conll", "Well,\tO\ntext\tO\nis\tO\nhere.\tO\n\nAda\tB-PER\nlives\tO\nin\tO\nZürich.\tB-LOC\n"),
        (
            "a.mrg",
            "(S (X Well,) (NP (N text) (V is) (R here.)))\n(S (N Ada) (VP (V lives) (P in) (N Zürich.)))",
        ),
    ],
)
def test_every_format_gives_the_texts(name, content, tmp_path):
    (tmp_path / name).write_bytes(content.encode())
    assert [passage.text for passage in passages(tmp_path / name)] == TEXTS


def test_a_whole_document_may_be_one_line(tmp_path):
    (tmp_path / "a.txt").write_text(text := "They flew to New York and back again. " * 5000)
    assert [passage.text for passage in passages(tmp_path / "a.txt")] == [text]


def test_a_folder_may_mix_texts_and_tables(tmp_path, caplog):
    (tmp_path / "a.md").write_text(TEXTS[0])
    pd.DataFrame({"text": TEXTS[1:], "id": [5]}).to_excel(tmp_path / "b.xlsx", index=False)
    (tmp_path / "c.csv").write_text("x,y\n1,2\n")
    (tmp_path / "d.txt").write_text("")
    assert read_passages(tmp_path).header == ("file", "line", "row", "id") and "c.csv" in caplog.text
    assert [(passage.text, *passage.cells[1:]) for passage in passages(tmp_path)] == [
        (TEXTS[0], "1", "", ""),
        (TEXTS[1], "", "0", "5"),
    ]
    with pytest.raises(UserError, match="c.csv, line 1.*--columns"):
        passages(tmp_path / "c.csv")


def test_wrapped_paragraphs_stay_whole_and_other_lines_apart(tmp_path):
    prose = textwrap.fill("They flew from Cape Verde to New York and back again. " * 12, 60)
    lines = [f"A headline of just about the same length as the others, number {n}." for n in range(3)]
    (tmp_path / "a.txt").write_text(content := "\n".join([prose, "", *lines, "", "eggs", "milk"]))
    found = passages(tmp_path / "a.txt")
    assert [passage.text for passage in found] == [prose, *lines, "eggs", "milk"]
    assert all(content.startswith(passage.text, passage.origin) for passage in found)
    assert [len(words) for words, _ in found[0].sentences(False)] == [12] * 12


@pytest.mark.parametrize("seed", range(3))
def test_a_long_text_is_split_in_blocks_as_it_would_be_whole(seed):
    rng = random.Random(seed)
    words = [
        "The",
        "cat's",
        "(x)",
        "U.S.",
        "end.",
        "é",
        "3.5,",
        '"so"',
        "\n",
        "a-b",
        "longwordsmakeitquick" * 3,
    ]
    text = " ".join(rng.choices(words, k=3000))
    found = list(split_text(text))
    assert "".join(text[i:j] for _, offsets in found for i, j in offsets) == "".join(text.split())
    assert len(text) > 20_000 and [words for words, _ in found] == [s.words for s in place_spans(text, [])[0]]


def test_headlines_of_one_length_stay_apart(tmp_path):
    lines = [
        "Storm closes every school and road in New York",
        "Oslo votes to keep its trams for ten more years",
    ]
    (tmp_path / "a.txt").write_text("\n".join(lines))
    assert [passage.text for passage in passages(tmp_path / "a.txt")] == lines


@pytest.mark.parametrize("kind", ["csv", "excel", "parquet"])
def test_rows_are_numbered_as_pandas_numbers_them(kind, tmp_path):
    path = tmp_path / f"a.{kind.replace('excel', 'xlsx')}"
    frame = pd.DataFrame({"id": ["a", None, "c"], "text": [TEXTS[0], None, TEXTS[1]]})
    getattr(frame, f"to_{kind}")(path, index=False)
    rows = {int(passage.cells[0]): passage.text for passage in passages(path) if passage.text}
    assert rows == getattr(pd, f"read_{kind}")(path).text.dropna().to_dict() == {0: TEXTS[0], 2: TEXTS[1]}


def test_a_paragraph_may_be_wrapped_inside_a_name(tmp_path):
    (tmp_path / "a.txt").write_text(text := "A storm has closed every school and road in New\nYork today.")
    assert [passage.text for passage in passages(tmp_path / "a.txt")] == [text]


def test_a_table_whose_texts_are_all_empty_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text("id,text,note\n1,,Oslo\n2,,Bergen\n")
    with pytest.raises(UserError, match="no text"):
        passages(tmp_path / "a.csv")


@pytest.mark.parametrize("content", ["", "\ufeff\r\n"])
def test_an_empty_table_is_called_empty(write, content):
    with pytest.raises(UserError, match="a.csv is empty"):
        read_passages(write(content, "a.csv"))


def test_a_repeated_record_is_scored_once_and_its_line_is_named(write, caplog):
    records = [json.dumps({"text": text, "label": [[0, 3, "x"]]}) for text in ("Ada left", "Bob left") * 2]
    found = passages(write("\n".join(records), "a.jsonl"), labelled=True)
    assert [passage.text for passage in found] == ["Ada left", "Bob left"]
    assert "a.jsonl, line 3, and 1 more" in caplog.text
