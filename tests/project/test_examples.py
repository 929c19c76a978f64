"""Runs the docs' commands and code, with small data and tiny models in place of those that they name."""

import io
import shutil

import pytest
import torch

from diora_model.encoder import SHIPPED
from tests.conftest import TREEBANK
from tests.elmo.tiny import write_random_elmo
from tests.project.pages import PAGES, blocks, commands
from tests.tiny_models import TINY, write_random_bert

pytestmark = pytest.mark.heavy


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    bert = write_random_bert(folder / "bert", sizes=TINY | {"num_hidden_layers": 12})
    return str(bert), str(write_random_elmo(folder / "elmo"))


@pytest.fixture
def folder(page, tmp_path, monkeypatch):
    """A working folder with the files that the examples name."""
    for name in ("trees", "my-treebank", "indonesian-icon"):
        shutil.copytree(TREEBANK, tmp_path / name)
    for name in ("trees.mrg", "gold.mrg"):
        shutil.copy(TREEBANK / "dev.mrg", tmp_path / name)
    (tmp_path / "text.txt").write_text("The cat sat.\n")
    for source in blocks(page, "python"):
        if "class Trigrams" in source:
            (tmp_path / "trigrams.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for probe in ("adam", "mlp"):
        monkeypatch.setattr(f"probing.methods.probes.{probe}.EPOCHS", 1)
        monkeypatch.setattr(f"probing.methods.probes.{probe}.FEWEST_STEPS", 4)
    monkeypatch.setattr("probing.methods.probes.linear.LARGE_STRENGTHS", (0.1,))
    monkeypatch.setattr("probing.report.figures.drawing.draw", lambda plot: (b"png", b"pdf"))
    return tmp_path


def shrink(name, args, bert, elmo):
    small = {"data": [str(TREEBANK)], "device": "cpu", "executor": "local", "partition": None}
    small |= dict.fromkeys(["gpus", "memory", "time", "shards"])
    if name in ("train", "ablate", "distill"):
        small |= {"text": [str(TREEBANK / "train.mrg")], "keep_train_text": True, "steps": 2, "size": 8}
        small |= {"word_vectors": f"elmo:{elmo}" if args.recipe == "paper" else bert}
        small |= {"data": None} if args.no_dev else {}
        small |= {"seeds": 1, "grammar_steps": 2, "student_steps": 2}
    elif name == "data":
        small |= {"data": None} if args.paths else {}
    elif name == "parse":
        small |= {} if args.fit_names else {"data": None}
    else:
        small |= {"model": bert, "elmo": elmo}
        if getattr(args, "encoder", "") is None:
            small |= {"pool": ["avg"], "layer": ["1"]}
    vars(args).update({flag: value for flag, value in small.items() if flag in vars(args)})


@pages_with("sh")
def test_commands(page, folder, models, command, monkeypatch):
    if page.name == "results.md":
        command("run", "--data", TREEBANK, "--encoder", "span-length")
    if page.name == "parsing.md":
        (folder / "runs" / "mine").mkdir(parents=True)
        shutil.copy(SHIPPED / "diora.safetensors", folder / "runs" / "mine" / "best.safetensors")
    for module, args in commands(page):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"The cat sat.\n")))
        shrink(module.__name__.removeprefix("probing."), args, *models)
        assert not module.run(args), args.command_line


@pages_with("python")
def test_code(page, folder, models, command):
    if page.name == "results.md":
        command("run", "--data", TREEBANK, "--encoder", "span-length")
    given = {"path": SHIPPED / "diora.safetensors", "word_vectors": torch.randn(1, 3, 768)}
    for source in blocks(page, "python"):
        exec(source.replace("find_elmo(None", f"find_elmo({models[1]!r}"), given)
