"""A flag works or is refused, and no command writes over its input."""

import argparse
import ast
import contextlib
import inspect
import re
import shutil
from importlib import import_module

import pytest

from baselines.errors import UserError
from probing import evaluate
from probing.cli.commands import COMMANDS
from tests.conftest import TREEBANK
from tests.tiny_models import Edges

LENGTH = ("--encoder", "span-length")


@pytest.mark.parametrize("name", COMMANDS)
def test_no_flag_is_abbreviated(name, command):
    assert command(name, "--hel")[:2] == (2, "")


@pytest.mark.parametrize("name", COMMANDS)
def test_the_help_has_every_flag_once_and_the_common_ones_first(name, command):
    import_module(f"probing.{name.replace('-', '_')}").add_arguments(parser := argparse.ArgumentParser())
    flags = [a.option_strings[0] for a in parser._actions if a.option_strings and a.help != argparse.SUPPRESS]
    shown = re.findall(r"^  (--?[a-z][\w-]*)", command(name, "--help")[1], re.MULTILINE)
    common = COMMANDS[name].common.split()
    assert shown[: len(common)] == common and sorted(shown) == sorted([*flags, "--debug"])


def test_the_overview_lists_every_command(command):
    assert re.findall(r"^  (\S+)", command("--help")[1], re.MULTILINE) == list(COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_module_is_whole_before_it_runs_as_a_program(name):
    source = inspect.getsource(import_module(f"probing.{name.replace('-', '_')}"))
    assert ast.unparse(ast.parse(source).body[-1].test) == "__name__ == '__main__'"


@pytest.mark.parametrize(
    ("line", "flag"),
    [
        ("suite --among names.csv", "--among"),
        ("run --among-columns phrase=Term", "--among-columns"),
        ("suite --list --encoder diora --model gpt2", "--model"),
        ("compare --encoder bert --diora-cb small", "--diora-cb"),
        ("export --encoder random --model gpt2 --out x", "--model"),
        ("run --data TREES --split-seed 3", "--split-seed"),
        ("fit --data TREES --encoder diora --model gpt2 --out x", "--model"),
        ("cache show --downloads", "--downloads"),
        ("parse --name wsj", "--name"),
        ("parse --function-tags", "--function-tags"),
        ("parse --split-seed 1", "--split-seed"),
        ("parse --fit-names x --tokenized", "--tokenized"),
        ("parse --fit-names x --data TREES --elmo small", "--elmo"),
        ("data TREES --json --name x", "--name"),
        ("train --no-dev --function-tags", "--function-tags"),
        ("distill --no-dev --split-seed 1", "--split-seed"),
        ("train-elmo --no-dev --keep-train-text", "--keep-train-text"),
        ("ablate --ablation codes --layers 3", "--layers"),
        ("parse --elmo small --word-vectors x", "--elmo"),
    ],
)
def test_a_flag_without_effect_is_refused(line, flag, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, _, err = command(*(TREEBANK if word == "TREES" else word for word in line.split()))
    assert status == 2 and flag in err.splitlines()[-1] and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"task": "similarity", "method": "probe"}, "similarity.*cosine"),
        ({"task": "detect", "method": "cluster"}, "detect.*probe"),
        ({"task": "similarity", "probe": "mlp"}, "probe.*cosine"),
        ({"method": "cluster", "probe": "mdl"}, "probe.*cluster"),
        ({"trees": "induced"}, "trees.*cluster"),
    ],
)
def test_evaluate_refuses_a_keyword_without_effect(keywords, cause, treebank):
    with pytest.raises(UserError, match=cause):
        evaluate(Edges(), treebank, **keywords)


@pytest.mark.parametrize("flags", [("--probe", "mlp"), ("--seeds", "2")])
def test_probe_flags_are_refused_where_the_data_call_for_cosines(flags, command, tmp_path):
    pairs = "".join(f"the cat {n},a dog {n * n},{n % 7}\n" for n in range(40))
    (data := tmp_path / "pairs.csv").write_text("phrase1,phrase2,score\n" + pairs)
    status, _, err = command("run", *LENGTH, "--data", data, *flags, "--out", tmp_path / "out")
    assert status == 2 and flags[0] in err and "cosine" in err


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("sentences.jsonl", "export --encoder span-length --force --out FOLDER"),
        ("summary.md", "run --encoder span-length --force --out FOLDER"),
        ("ablations.md", "ablate --text conll2000 --runs FOLDER --out FOLDER"),
        ("trees", "parse --fit-names FILE"),
    ],
)
def test_no_command_writes_over_its_data(name, line, command, tmp_path):
    data = shutil.copy(TREEBANK / "train.mrg", tmp_path / name)
    words = [{"FOLDER": tmp_path, "FILE": data}.get(word, word) for word in line.split()]
    status, _, err = command(*words, "--data", data, "--format", "trees")
    assert status == 2 and f"{data} is among this command's inputs" in err
    assert data.read_bytes() == (TREEBANK / "train.mrg").read_bytes()


def test_output_is_not_appended_to_an_input(command, tmp_path):
    trees = shutil.copy(TREEBANK / "dev.mrg", tmp_path / "trees")
    with trees.open("a") as stream, contextlib.redirect_stdout(stream):
        status, _, err = command("score", TREEBANK / "dev.mrg", trees)
    assert status == 2 and "inputs" in err and trees.read_bytes() == (TREEBANK / "dev.mrg").read_bytes()
