import argparse
import json
import shutil
import subprocess
import sys

import pytest

from baselines.errors import UserError
from probing import train
from probing.cli.flags import dataset_from
from probing.corpora import load_dataset
from probing.corpora.loading import load_corpus
from probing.corpora.types import PENN_PUNCTUATION


def numbers(dataset):
    return [[int(s.words[0]) for s in part] for part in (dataset.train, dataset.dev, dataset.test)]


@pytest.mark.parametrize(
    "files",
    [
        ("train.mrg", "dev.mrg", "test.mrg"),
        ("en_Train.txt", "en_valid.txt", "en_test.txt"),
        ("eng.train", "eng.testa", "eng.testb"),
        ("train/a.mrg", "development/a.mrg", "test/contest.mrg"),
        ("02-21.10way.clean", "22.auto.clean", "23.auto.clean"),
        ("wsj_0099.mrg", "wsj_0100.mrg", "wsj_0110.mrg"),
    ],
)
def test_names_give_the_split(write, numbered, tmp_path, files):
    for number, name in enumerate(files):
        write(numbered(number), f"corpus/{name}")
    folder = tmp_path / "corpus"
    archive = shutil.make_archive(tmp_path / "test-me", "zip", folder)
    for source in (folder, archive, f"{folder}/*", list(folder.iterdir())):
        assert numbers(load_dataset(source)) == [[0], [1], [2]]


def test_the_penn_treebank_gets_its_standard_split(write, numbered, tmp_path):
    for section in range(25):
        write(numbered(section), f"ptb/parsed/mrg/wsj/{section:02}/wsj_{section:02}01.mrg")
    write(numbered(90), "ptb/parsed/prd/wsj/02/wsj_0201.prd")
    write(numbered(91), "ptb/parsed/mrg/brown/cf/cf01.mrg")
    assert numbers(load_dataset(tmp_path / "ptb")) == [list(range(2, 22)), [22], [23]]


def test_a_seeded_split_by_sentence(write, numbered):
    path = write(numbered(*range(20)), "cats.mrg")
    dataset, other = load_dataset(path), load_dataset(path, split_seed=1)
    train, dev, test = numbers(dataset)
    assert (dev, test) == ([3, 15], [7, 12])
    assert sorted(train + dev + test) == list(range(20))
    assert "by sentence" in dataset.split_method and "seed 0" in dataset.split_method
    assert (dataset.name, other.name) == ("cats", "cats-split1")
    assert numbers(other) != numbers(dataset)


@pytest.mark.parametrize("seed", range(4))
def test_a_seeded_split_keeps_documents_whole_and_trains_on_the_longest(write, numbered, tmp_path, seed):
    for tens, size in enumerate((2, 9, 2)):
        write(numbered(*range(10 * tens, 10 * tens + size)), f"c/{tens}.mrg")
    train, dev, test = numbers(load_dataset(tmp_path / "c", split_seed=seed))
    assert (train, sorted([dev, test])) == (list(range(10, 19)), [[0, 1], [20, 21]])


def test_without_dev_a_tenth_of_train_is_held_out(write, numbered, tmp_path):
    train, test = write(numbered(*range(20)), "c/train.mrg"), write(numbered(50), "c/test.mrg")
    given = load_dataset(train=train, test=test)
    assert list(map(len, numbers(given))) == [18, 2, 1]
    assert given.fingerprint == load_dataset(tmp_path / "c").fingerprint


def test_shared_sentences_are_reported(write, numbered, caplog):
    dataset = load_dataset(
        train=write(numbered(1, 2), "a"), dev=write(numbered(3), "b"), test=write(numbered(2, 4), "c")
    )
    assert caplog.messages == ["sentences shared between train and test: 1 of 2, such as '2 cats nap'"]
    assert dataset.shared == {"test": 1}


@pytest.mark.parametrize(
    ("labels", "alike"),
    [("Drug drug", True), ("drug drug.", True), ("ORG ＯＲＧ", True), ("C C# 1 -1 A+ A- . ?", False)],
)
def test_labels_that_seem_to_be_one_are_named(write, caplog, labels, alike):
    rows = "".join(f"term {n},{label}\n" for n, label in enumerate(labels.split()))
    corpus = load_corpus(write(f"phrase,label\n{rows}", "a.csv"))
    assert [s.spans[0][2] for s in corpus.sentences] == labels.split()
    assert [all(label in text for label in labels.split()) for text in caplog.messages] == [True] * alike


def test_dataset_names(write, numbered, tmp_path, monkeypatch):
    for name in (
        "a/train",
        "a/test",
        "b/train",
        "b/test",
        "c/data/1",
        "c/data/2",
        "c/data/3",
        "en_train",
        "en_test",
    ):
        write(numbered(*range(10)), f"{name}.txt")
    monkeypatch.chdir(tmp_path)
    for name, sources in {
        "a": [{"data": "a"}, {"data": "a/*"}, {"train": "a/train.txt", "test": tmp_path / "a/test.txt"}],
        "a-train": [{"data": "a/train.txt"}],
        "b-train": [{"data": "b/train.txt"}],
        "a+b": [{"train": "a/train.txt", "test": "b/test.txt"}],
        "en": [{"train": "en_train.txt", "test": "en_test.txt"}],
        "c-data": [{"data": "c/data/"}, {"data": "c/data/*.txt"}],
        "a-function-tags": [{"data": "a", "function_tags": True}],
        "mine": [{"data": "a", "name": "mine"}],
    }.items():
        assert {load_dataset(**source).name for source in sources} == {name}
    assert len({load_dataset(f"c/data/[{some}].txt").name for some in ("12", "23", "123")}) == 3
    monkeypatch.setenv("HOME", str(tmp_path / "a"))
    assert load_dataset("a/train.txt").name == "train"


def test_punctuation(write, treebank, caplog):
    assert load_dataset(treebank).punctuation == PENN_PUNCTUATION
    path = write("(S (N a) (PUN ,) ($. .) (_ b) (SYM %))\n" * 10)
    assert load_dataset(path).punctuation == PENN_PUNCTUATION | {"PUN", "$."}
    assert load_dataset(path, punctuation=["SYM PUNCT", ","]).punctuation == {"SYM", "PUNCT", ","}
    assert "'PUNCT'" in caplog.text


def test_a_folder_may_hold_notes_but_not_damaged_parts(write, numbered, tmp_path, caplog):
    write(numbered(*range(10)) + "(S (N a)\n(())\n", "c/1.mrg")
    write("Ask Ann about these.", "c/notes.txt")
    write("Access denied", "c/2.mrg")
    dataset = load_dataset(tmp_path / "c", skip_bad=True)
    assert dataset.skipped == {"malformed": 1, "no words": 1, "unreadable files": 1}
    write(numbered(*range(10)), "c/1.mrg")
    with pytest.raises(UserError, match="2.mrg, line 1: .*plain text"):
        load_dataset(tmp_path / "c")
    (tmp_path / "c/2.mrg").unlink()
    caplog.clear()
    assert load_dataset(tmp_path / "c").skipped == {}
    assert "notes.txt" in caplog.text


@pytest.mark.parametrize(
    "files, message",
    [
        ({"a.mrg": "(S a b)\n(S c d)"}, "too few sentences to split: 2"),
        ({"a.mrg": "# nothing\n"}, "holds no sentences"),
        ({"train": "(S a b)", "dev": "(S c d)"}, "no test set"),
        ({"train": "(S a b)", "dev": "", "test": "(S c d)"}, "the dev split of c has no sentences"),
        ({"train": "(S a b)", "dev": "(S c d)", "test": "(S (N e))"}, "the test split of c has no phrases"),
        ({"train": "a B-X", "dev": "b O", "test": "c B-X"}, "the dev split of c has no labelled spans"),
        ({"train": "(S a b)", "dev": "(S c d)", "test": "c B-X"}, "different formats"),
    ],
)
def test_a_corpus_that_cannot_be_evaluated(write, tmp_path, files, message):
    for name, text in files.items():
        write(text, f"c/{name}")
    with pytest.raises(UserError, match=message):
        load_dataset(tmp_path / "c")


def test_flags_that_do_not_go_together(command, treebank):
    for flags, message in (
        (["--data", treebank, "--train", treebank], "not both"),
        (["--train", treebank], "go together"),
        (["--train", "-", "--test", "-"], "only one of the parts"),
    ):
        status, _, err = command("data", *flags)
        assert status == 2 and message in err


def test_the_command(command, treebank, write):
    status, out, err = command("data", treebank)
    assert (status, err) == (0, "")
    rows = {line.split()[0]: line.split()[1] for line in out.splitlines() if line}
    assert [rows[key] for key in ("dataset", "train", "dev", "test")] == ["treebank", "80", "25", "25"]
    assert len(command("data", treebank, "--json", "--split", "dev")[1].splitlines()) == 25
    one = write("(S (NP (N a)) (V b))")
    assert json.loads(command("data", one, "--json")[1]) == {
        "words": ["a", "b"],
        "spans": [[0, 2, "S"], [0, 1, "NP"]],
    }
    assert "too few sentences" in " ".join(command("data", one)[1].split())


def test_a_pipe_is_read_without_torch_or_nltk_and_named_by_content(treebank):
    script = (
        "import sys; from probing.corpora import load_dataset; import probing.data;"
        "print(load_dataset('-').name, {'torch', 'nltk'} & set(sys.modules))"
    )
    outputs = [
        subprocess.check_output([sys.executable, "-c", script], input=(treebank / name).read_bytes()).split()
        for name in ("train.mrg", "dev.mrg")
    ]
    assert [imported for _, imported in outputs] == [b"set()"] * 2
    assert outputs[0][0].startswith(b"stdin-") and outputs[0][0] != outputs[1][0]


def test_the_columns_of_a_training_text_are_not_its_treebanks(treebank):
    parser = argparse.ArgumentParser()
    train.add_arguments(parser)
    args = parser.parse_args(
        ["--out", "x", "--text", "a.csv", "--columns", "text=S", "--data", str(treebank)]
    )
    assert dataset_from(args).fingerprint == load_dataset(treebank).fingerprint
