import io
import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from nltk import Tree
from safetensors.torch import save_file

from baselines.runtime.files import file_digest
from diora_model import MAX_WORDS, Architecture, DioraEncoder
from diora_model.shipped import CHECKPOINTS, checkpoint_file
from diora_model.training.recipes import Recipe
from diora_model.training.trainer import train
from probing.cli.main import main
from probing.corpora.formats.trees import unescape_word
from probing.parsing.parser import NAMES_OF, ClusterNames, bracketed, find_names_and_checkpoint

TREEBANK = Path(__file__).parents[1] / "data" / "treebank"


@pytest.fixture(scope="module")
def users_model(tmp_path_factory, tiny_bert, treebank):
    """A user's own checkpoint, and names fitted to it."""
    folder = tmp_path_factory.mktemp("model")
    recipe = Recipe(
        Architecture(size=12, codes=6, initialisation="scaled"), word_vectors=str(tiny_bert), steps=2
    )
    checkpoint = train([sentence.words for sentence in treebank.train], recipe, folder)
    flags = ["--checkpoint", checkpoint, "--fit-names", folder / "names", "--data", TREEBANK, "-k", 8]
    assert main(["parse", *map(str, flags)]) == 0
    return checkpoint, folder / "names"


@pytest.fixture
def parsed(command, users_model, monkeypatch):
    def run(text, *flags):
        content = text if isinstance(text, bytes) else text.encode()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(content))))
        return command("parse", "--checkpoint", users_model[0], "--names", users_model[1], *flags)

    return run


def test_another_format_gives_its_sentences(parsed):
    columns = "Ada B-PER\nleft O\n\nOslo B-LOC\n"
    assert list(map(words_of, parsed(columns)[1].splitlines())) == [["Ada", "left"], ["Oslo"]]
    assert len(parsed(columns, "--format", "text")[1].splitlines()) == 4


def words_of(line):
    return [unescape_word(leaf) for leaf in Tree.fromstring(line).leaves()] if line else []


def spans_of(line):
    tree = Tree.fromstring(line)
    leaves = tree.treepositions("leaves")
    nodes = [place for place in tree.treepositions() if place not in leaves and tree[place].label() != "_"]
    under = {node: [n for n, leaf in enumerate(leaves) if leaf[: len(node)] == node] for node in nodes}
    return sorted((words[0], words[-1] + 1, tree[node].label()) for node, words in under.items())


def test_a_line_out_for_each_line_in(parsed):
    status, out, err = parsed('\nShe said "it isn\'t (very) far."\n \t\nHello\nf(x) :-) a\\\n\n')
    assert (status, err) == (0, "")
    assert [words_of(line) for line in out.split("\n")[:-1]] == [
        [],
        ["She", "said", "``", "it", "is", "n't", "(", "very", ")", "far", ".", "''"],
        [],
        ["Hello"],
        ["f", "(", "x", ")", ":", "-", ")", "a\\"],
        [],
    ]
    assert out.split("\n")[3] == "(X (_ Hello))"
    assert parsed("")[:2] == (0, "")


def test_tokenized_text_keeps_its_tokens(parsed):
    out = parsed("isn't f(x) -LRB-\t10\u00a0000 end.", "--tokenized")[1]
    assert words_of(out) == ["isn't", "f(x)", "(", "10\u00a0000", "end."]


def test_the_file_its_form_and_the_batching_change_nothing(parsed, tmp_path, monkeypatch):
    text = "The café is shut .\n\nDogs chase cats in the park .\nGo .\n"
    expected = parsed(text)[1]
    (tmp_path / "a b.txt").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    assert parsed("", tmp_path / "a b.txt")[1] == expected
    assert parsed(text.encode("cp1252"), "--encoding", "cp1252")[1] == expected
    assert parsed(text, "--line-buffered")[1] == expected
    monkeypatch.setattr("probing.parse.BATCH_WORDS", 4)
    assert parsed(text)[1] == expected


def test_labels_are_those_of_the_nearest_centroid_and_give_the_stated_f1(parsed, users_model, treebank):
    names = ClusterNames.read(users_model[1])
    encoder = DioraEncoder(users_model[0], kind=names.encoder)
    lines = parsed("\n".join(" ".join(s.words) for s in treebank.dev), "--tokenized")[1].splitlines()
    right = total = 0
    for sentence, line in zip(treebank.dev, lines, strict=True):
        (tree,) = encoder.trees([sentence.words])
        vectors = encoder.encode([sentence.words], [tree])
        nearest = (vectors[:, None] - names.centroids).double().square().sum(2).argmin(1)
        found = spans_of(line)
        assert found == [(*span, names.labels[n]) for span, n in zip(tree, nearest, strict=True)]
        right += len(set(found) & set(sentence.phrases()))
        total += len(found) + len(sentence.phrases())
    assert right and names.about["dev_f1"] == pytest.approx(200 * right / total, abs=0.006)


@pytest.mark.parametrize("line", ["a " * (MAX_WORDS + 1), "a, " * (MAX_WORDS // 2 + 1)])
def test_a_long_line_is_refused_before_any_model_is_read(parsed, line):
    status, out, err = parsed(f"Fine .\n{line}", "--checkpoint", "absent")
    assert (status, out) == (2, "")
    assert "standard input, line 2" in err and str(MAX_WORDS) in err


def test_names_refuse_another_checkpoint(parsed, command, users_model, tmp_path):
    status, _, err = parsed("a b", "--checkpoint", users_model[0].with_name("last.safetensors"))
    assert status == 2 and "--fit-names" in err
    status, _, err = parsed("a b", "--names", NAMES_OF["small"])
    assert status == 2 and str(NAMES_OF["small"]) in err and str(users_model[0]) in err


def test_damaged_and_newer_names_are_refused(parsed, users_model, tmp_path):
    path, names = tmp_path / "names", ClusterNames.read(users_model[1])
    path.write_bytes(users_model[1].read_bytes()[:-9])
    assert "damaged" in parsed("a b", "--names", path)[2]
    assert "damaged" in parsed("a b", "--names", users_model[0])[2]
    replace(names, labels=names.labels[1:]).write(path)
    assert "damaged" in parsed("a b", "--names", path)[2]
    save_file({"other": torch.ones(1)}, path, {"cluster-names": json.dumps({"format": 2})})
    assert "newer" in parsed("a b", "--names", path)[2]


def test_fitting_replaces_no_other_file(command, users_model):
    before = users_model[0].read_bytes()
    status, _, err = command(
        "parse", "--checkpoint", users_model[0], "--fit-names", users_model[0], "--data", TREEBANK
    )
    assert status == 2 and "inputs" in err and users_model[0].read_bytes() == before
    assert all(flag in command("parse", "--data", TREEBANK)[2] for flag in ("--data", "--fit-names"))


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_shipped_names_and_checkpoints_find_each_other(name):
    names, path = find_names_and_checkpoint(name, None)
    assert path == checkpoint_file(name, names.encoder) == find_names_and_checkpoint(None, NAMES_OF[name])[1]
    assert names.checkpoint == file_digest(path) == find_names_and_checkpoint(path, None)[0].checkpoint
    assert {"NP", "VP", "PP", "S"} <= set(names.labels) and "path" not in names.about
    assert path.stat().st_size < 10_000_000


def test_a_users_names_find_their_checkpoint_and_the_punctuation_rule_can_change(
    command, users_model, tmp_path
):
    (text := tmp_path / "text").write_text("the cat , a dog saw , the old bird near a dog .\n")
    for rule in ("none", "segments"):
        out = command("parse", "--names", users_model[1], "--attach-punctuation", rule, text)[1]
        (expected,) = DioraEncoder(users_model[0]).trees([text.read_text().split()], punctuation=rule)
        assert [span[:2] for span in spans_of(out)] == expected


@pytest.mark.heavy
def test_the_shipped_parser_finds_a_noun_phrase(command, tmp_path):
    (tmp_path / "text").write_text("The company sold its shares.\n")
    status, out, _ = command("parse", tmp_path / "text")
    assert status == 0 and (0, 2, "NP") in spans_of(out)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.text("a()\\/ \u00a0\u2028_é", min_size=1, max_size=4), min_size=2, max_size=7), st.data())
def test_nltk_reads_back_any_words_and_any_tree(words, data):
    def split(start, end):
        if end - start < 2:
            return []
        middle = data.draw(st.integers(start + 1, end - 1))
        return [(start, end, f"L{middle}"), *split(start, middle), *split(middle, end)]

    spans = sorted(split(0, len(words)))
    line = bracketed(words, spans)
    assert len(line.splitlines()) == 1
    assert (words_of(line), spans_of(line)) == (words, spans)


@pytest.mark.parametrize(
    ("line", "warned"),
    [
        ("The cat sat. Dogs barked.", True),
        ("I met John. He left.", True),
        ('Is it "far?" Nobody knows.', True),
        ("the cat sat . dogs barked .", True),
        ("Mr. Smith of the U.S. Army paid 3.5 dollars, e.g. Monday, in Roe vs. Wade.", False),
        ("Acme Inc. Chairman J. Doe waited . . . and left .", False),
    ],
)
def test_a_paragraph_on_one_line_gets_a_warning(parsed, line, warned):
    status, out, err = parsed(f"Fine.\n{line}\n{line}")
    assert (status, len(out.splitlines())) == (0, 3)
    assert err.count("warning") == err.count("warning: standard input, line 2") == warned


def test_a_long_sentence_is_announced_before_the_model_loads(parsed):
    err = parsed("a " * MAX_WORDS, "--checkpoint", "absent")[2]
    assert err.index(f"line 1 has {MAX_WORDS} words") < err.index("error")
