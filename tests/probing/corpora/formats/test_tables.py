"""Tables of labelled phrases: their sheets, their columns, and rows that disagree."""

import datetime
import json
import random
import shlex
from collections import Counter

import openpyxl
import pandas as pd
import pytest
from pyarrow import parquet, table

from baselines.errors import UserError
from probing.corpora import load_dataset
from probing.corpora.loading import load_corpus
from probing.corpora.phrases import read_phrases

ROWS = [
    ("She took aspirin today.", "aspirin", "drug"),
    ("A mild fever set in.", "mild fever", "condition"),
    ("He was given codeine.", "codeine", "drug"),
    ("The rash has gone.", "rash", "condition"),
    ("Try some ibuprofen first.", "ibuprofen", "drug"),
]
ALONE = [(phrase, phrase, label) for _, phrase, label in ROWS]


def examples(source, **options):
    sentences = load_corpus(source, **options).sentences
    return [(s.quote(), s.quote((i, j)), label) for s in sentences for i, j, label in s.spans]


def rows_of(path, **options):
    return [row for chunk in read_phrases(path, **options).chunks() for row in chunk]


def csv_of(header, layout):
    """`layout` formats a row from its number n, text t, phrase p, offsets i and j, and label c."""
    rows = [
        layout.format(
            n=n, t=text, p=phrase, c=label, i=text.index(phrase), j=text.index(phrase) + len(phrase)
        )
        for n, (text, phrase, label) in enumerate(ROWS)
    ]
    return "\n".join([header, *rows, ""])


def workbook(path, hidden=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize(
    ("header", "layout", "expected"),
    [
        ("Sentence,Phrase,Label", "{t},{p},{c}", ROWS),
        ("Mention,Context,Class", "{p},{t},{c}", ROWS),
        ("text,term,Entity_Type,id", "{t},{p},{c},{n}", ROWS),
        ("text,sentence,label", "{p},{t},{c}", ROWS),
        ("sentence,text,startOffset,endOffset,type", "{t},{p},{i},{j},{c}", ROWS),
        ("text,begin,end,name,label", "{t},{i},{j},Ann,{c}", ROWS),
        ("name,title,sentence,label", "Ann,{p},{t},{c}", ROWS),
        ("sentence,text,phrase,label,type", "{n},{t},{p},{c},x", ROWS),
        ("Phrase,text,label,phrase", "{p},{t},{c},{p}", ROWS),
        ("Term,Category", "{p},{c}", ALONE),
        ("Title,My terms\n\nName;Type;Added", "{p};{c};2024", ALONE),
        ("text,label,source", "{p},{c},web", ALONE),
        (",sentence,label", "{n},{p},{c}", ALONE),
        ("phrase,context,label", "{p},general medicine,{c}", ALONE),
        ("sentence,term,label", "{n},{p},{c}", ALONE),
        ("text,label,name", "{p},{c},Ann", ALONE),
        ("term,context,label", "{p},general medicine,{c}", ALONE),
        ("id,Medicine,Category", "{n},{p},{c}", ALONE),
    ],
)
def test_columns_are_known_by_their_usual_names(write, header, layout, expected):
    path = write(csv_of(header, layout), "a.csv")
    assert examples(path) == expected
    found = [(row.words, row.span) for row in rows_of(path)]
    assert found == [(s.words, s.spans[0][:2]) for s in load_corpus(path).sentences]


def test_the_log_says_how_the_columns_were_read(write, caplog):
    examples(write(csv_of("Sentence,Term,Class,source", "{t},{p},{c},web"), "a.csv"))
    assert all(part in caplog.text for part in ("text=Sentence", "phrase=Term", "label=Class", "source"))


@pytest.mark.parametrize(
    ("header", "layout", "columns", "expected"),
    [
        ("term,category,type", "{p},{c},noun", "label=category", ALONE),
        ("name,title,label", "{p},Dr {n},{c}", "phrase=name", ALONE),
        ("text,drug,label", "{t},{p},{c}", "phrase=drug", ROWS),
        ("title,text,label", "{p},Something else {n}.,{c}", "phrase=title", ALONE),
        ("title,text,label", "Something else {n},{p},{c}", "phrase=text", ALONE),
        ("text,start,stop,label", "{t},{i},{j},{c}", "end=stop", ROWS),
        ("Term,Kind", "{p},{c}", "label=kind", ALONE),
        ("a,b,c", "{t},{p},{c}", "text=a,phrase=b,label=c", ROWS),
    ],
)
def test_ambiguous_columns_are_asked_for(write, header, layout, columns, expected):
    path = write(csv_of(header, layout), "a.csv")
    with pytest.raises(UserError, match=r"a\.csv, line 1: .*--columns"):
        examples(path)
    assert examples(path, columns=columns) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('text,label\na b,"[""x"", ""y""]"\n', "list"),
        ("text,start,end,label\n/data/upload/a.txt,0,5,X\n", "path"),
        ("word,tag\nAnn,B-PER\nleft,O\n", "BIO"),
        ("source,label\nweb,X\nweb,Y\n", "--columns"),
    ],
)
def test_columns_that_hold_something_else_are_refused(write, text, cause):
    with pytest.raises(UserError, match=cause):
        examples(write(text, "a.csv"))


def test_a_shuffled_frame_in_parquet(tmp_path):
    frame = pd.DataFrame([row[1:] for row in ROWS], columns=["text", "label"]).iloc[[3, 0, 4, 1, 2]]
    frame.to_parquet(tmp_path / "a.parquet")
    assert examples(tmp_path / "a.parquet") == [ALONE[n] for n in frame.index]
    assert [list(row.cells) for row in rows_of(tmp_path / "a.parquet")] == frame.to_numpy().tolist()


def test_minus_one_is_a_class_unless_the_classes_have_names(tmp_path):
    rows = table({"text": ["a", "b", "c"], "label": [1, -1, 0]})
    features = {"info": {"features": {"label": {"names": ["no", "yes"], "_type": "ClassLabel"}}}}
    parquet.write_table(rows, tmp_path / "plain.parquet")
    parquet.write_table(
        rows.replace_schema_metadata({"huggingface": json.dumps(features)}), tmp_path / "a.parquet"
    )
    assert [label for *_, label in examples(tmp_path / "plain.parquet")] == ["1", "-1", "0"]
    assert examples(tmp_path / "a.parquet") == [("a", "a", "yes"), ("c", "c", "no")]
    assert sum(load_corpus(tmp_path / "a.parquet").skipped.values()) == 1
    for name, labels in {"plain.parquet": ["1", "-1", "0"], "a.parquet": ["yes", "", "no"]}.items():
        [rows] = read_phrases(tmp_path / name, labelled=True).chunks()
        assert [row.label for row in rows] == labels


def test_every_visible_sheet_with_a_header_is_read(tmp_path, caplog):
    path = workbook(
        tmp_path / "a.xlsx",
        hidden=["old"],
        old=[("text", "phrase", "label"), ("A stale row.", "stale", "drug")],
        notes=[("Title", "My terms"), ("Author", "Ann")],
        spring=[("Terms",), (), ("text", "phrase", "label"), *ROWS[:2]],
        autumn=[("Label", "Phrase", "Text", "Note"), *((*row[::-1], "new") for row in ROWS[2:])],
    )
    assert examples(path) == ROWS
    assert all(repr(title) in caplog.text for title in ("old", "notes", "spring", "autumn"))
    assert read_phrases(path).header == ("text", "phrase", "label", "Note")
    assert [row.cells for row in rows_of(path)] == [(*row, "new" * (n > 1)) for n, row in enumerate(ROWS)]


def test_a_bad_row_is_located_in_its_sheet(tmp_path):
    header = ("phrase", "label")
    path = workbook(tmp_path / "a.xlsx", first=[header, ("a", "X")], second=[header, (), ("b", None)])
    with pytest.raises(UserError, match="'second', line 3"):
        examples(path)


def test_sheets_called_train_and_test_are_the_split(tmp_path):
    rows = [("phrase", "label"), *((f"term {n}", "XY"[n % 2]) for n in range(30))]
    dataset = load_dataset(workbook(tmp_path / "a.xlsx", Train=rows[:25], Test=rows[:1] + rows[25:]))
    assert [sentence.quote() for sentence in dataset.test] == [phrase for phrase, _ in rows[25:]]


def test_cells_are_read_as_excel_shows_them_but_never_rounded(tmp_path):
    cases = [
        (7, "000", "007"),
        (1234, "000", "1234"),
        (1234, r"000\-00", "012-34"),
        (7, '"ID "0000', "ID 0007"),
        (1.1, "0.00", "1.10"),
        (1.125, "0.00", "1.125"),
        (1234, "#,##0", "1234"),
        (datetime.date(2024, 2, 1), "yyyy-mm-dd", "2024-02-01"),
    ]
    book = openpyxl.Workbook()
    book.active.append(["id", "phrase", "label"])
    for line, (value, style, _) in enumerate(cases, 2):
        book.active.append([value, f"term {line}", "X"])
        book.active.cell(line, 1).number_format = style
    book.active.merge_cells(f"C2:C{len(cases) + 1}")
    book.save(tmp_path / "a.xlsx")
    assert [row.cells[::2] for row in rows_of(tmp_path / "a.xlsx")] == [(shown, "X") for *_, shown in cases]


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("text,phrase,label\nAspirin helps.,aspirin,X\n", "Aspirin"),
        ("text,phrase,start,end,label\nAspirin helps.,aspirin,0,7,X\n", "Aspirin"),
        ("text,phrase,label\nTurkey eats turkey.,turkey,X\n", "turkey"),
        ("text,phrase,label\nShe has Crohn’s disease.,crohn's disease,X\n", "Crohn’s disease"),
    ],
)
def test_letter_case_counts_only_where_it_settles_the_place(write, text, phrase):
    assert examples(path := write(text, "a.csv"))[0][1] == rows_of(path)[0].phrase == phrase


def test_a_row_that_equals_the_header_is_data_where_it_can_be(write):
    assert examples(write("name,type\nname,type\n", "a.csv")) == [("name", "name", "type")]
    joined = write("text,start,end,label\nab,0,2,X\ntext,start,end,label\ncd,0,2,Y\n", "b.csv")
    assert [label for *_, label in examples(joined)] == ["X", "Y"]


def test_the_majority_label_wins_and_the_conflict_is_listed(write, caplog):
    path = write("phrase,label\nrash,condition\n" + "aspirin,drug\n" * 9 + "aspirin,condition\n", "a.csv")
    assert examples(path) == [("rash", "rash", "condition"), ("aspirin", "aspirin", "drug")]
    [message] = caplog.messages
    assert "lines 3, 4, 5, 6, 7, 8, 9, 10, 11" in message and "line 12" in message and "rash" not in message


def test_a_later_file_corrects_an_earlier_one(write, caplog):
    first = write(csv_of("text,phrase,label,group", "{t},{p},{c},g{n}"), "terms.csv")
    fixes = write("text,phrase,label\nThe rash has gone.,rash,symptom\n", "fixes.csv")
    assert examples([first, fixes]) == [*ROWS[:3], (*ROWS[3][:2], "symptom"), ROWS[4]]
    assert "terms.csv, line 5" in caplog.text and "fixes.csv, line 2" in caplog.text
    assert set(examples([fixes, first])) == set(ROWS)


@pytest.mark.parametrize(
    ("first", "fix", "is_listed"),
    [
        ("Take aspirin.,aspirin", ",aspirin", True),
        (",aspirin", ",Aspirin", True),
        ("Take aspirin.,aspirin", "take aspirin.,aspirin", True),
        ("Take aspirin.,aspirin", "No aspirin.,aspirin", False),
    ],
)
def test_a_row_that_corrects_nothing_is_listed(write, caplog, first, fix, is_listed):
    rows = {"a.csv": f"{first},drug", "b.csv": f"{fix},condition"}
    paths = [write(f"text,phrase,label\n{row}\n", name) for name, row in rows.items()]
    assert [label for *_, label in examples(paths)] == ["drug", "condition"]
    assert ("a.csv, line 2" in caplog.text and "b.csv, line 2" in caplog.text) == is_listed


def test_a_number_is_one_class_however_it_is_spelled(write, caplog):
    mixed = write("phrase,label\na,-1\na,-1.0\nb,-1.0\nc,1.0\nd,+1\ne,007\nf,7\n", "a.csv")
    assert [label for *_, label in examples(mixed)] == ["-1", "-1", "1", "1", "007", "7"]
    assert not caplog.messages
    floats, whole = write("phrase,label\na,0.0\nb,1.0\n", "b.csv"), write("phrase,label\nc,1\n", "c.csv")
    assert [label for *_, label in examples(floats)] == ["0.0", "1.0"]
    assert [label for *_, label in examples(None, train=floats, test=whole)] == ["0.0", "1", "1"]
    assert [label for *_, label in examples(floats, label_names="no,yes")] == ["no", "yes"]


def test_the_hint_for_columns_can_be_pasted_into_a_shell(write):
    path = write("Entity text,Span text,label\ncat,dog,a\n", "a.csv")
    with pytest.raises(UserError) as error:
        examples(path)
    [columns] = shlex.split(str(error.value).partition("--columns")[2])
    assert examples(path, columns=columns) == [("cat", "cat", "a")]


def test_no_label_passes_between_train_and_test(write):
    by_column = write("phrase,label,split\na,X,train\na,X,train\na,Y,test\n", "a.csv")
    write("phrase,label\na,X\na,X\n", "parts/train.csv")
    by_name = write("phrase,label\na,Y\n", "parts/test.csv").parent
    assert sorted(examples(by_column)) == sorted(examples(by_name)) == [("a", "a", "X"), ("a", "a", "Y")]


@pytest.mark.parametrize("seed", range(5))
def test_votes_agree_with_counting_by_hand(write, seed):
    generator = random.Random(seed)
    rows = [
        (generator.choice(["a b", "b c a"]), generator.choice("ab"), generator.choice("XYZ"))
        for _ in range(15)
    ]
    paths = [
        write("text,phrase,label\n" + "".join(",".join(row) + "\n" for row in rows[n : n + 5]), f"{n}.csv")
        for n in (0, 5, 10)
    ]
    counts, expected = Counter(rows), {}
    for text, phrase, label in rows:
        if counts[text, phrase, label] == max(counts[text, phrase, other] for other in "XYZ"):
            expected[text, phrase] = label
    assert sorted(examples(paths)) == sorted((*key, label) for key, label in expected.items())
