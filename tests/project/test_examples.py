"""Runs the commands and code of today's docs and the last release's, with small data and tiny models."""

import ast
import io
import shutil

import pytest
import torch

from diora_model.shipped import FOLDER
from probing.corpora import load_dataset
from probing.methods.solvers import schedule
from probing.tasks import TASKS
from tests.baselines.elmo.tiny import write_random_elmo
from tests.conftest import TREEBANK
from tests.project.pages import PAGES, RELEASED_PAGES, blocks, commands
from tests.tiny_models import TINY, write_random_bert

pytestmark = pytest.mark.heavy
TUTORIALS = ("classifier.md", "tagging.md")


def pages_with(language):
    # tests/probing/classifier runs the tutorials as they are written.
    distinct = {}
    for page in [*PAGES, *RELEASED_PAGES]:
        if (examples := blocks(page, language)) and page.name not in TUTORIALS:
            distinct.setdefault(tuple(examples), page)
    return pytest.mark.parametrize(
        "page", distinct.values(), ids=lambda page: "released-" * (page in RELEASED_PAGES) + page.name
    )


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
    (tmp_path / "pairs.csv").write_text("phrase,entry\nthe cat,cat\na dog,dog\n")
    (tmp_path / "dictionary.csv").write_text("phrase\ncat\ndog\nbird\n")
    (tmp_path / "text.txt").write_text("The cat sat.\n")
    for source in blocks(page, "python"):
        if "class Trigrams" in source:
            (tmp_path / "trigrams.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for probe in ("solvers.optimisers", "probe"):
        monkeypatch.setattr(f"probing.methods.{probe}.schedule", lambda rows, *_: schedule(rows, 1, 4, 0))
    monkeypatch.setattr("probing.sweep.plans.load_benchmark", lambda *args: load_dataset(TREEBANK))
    monkeypatch.setattr("probing.methods.solvers.logistic.LARGE_CS", (0.1,))
    monkeypatch.setattr("probing.report.figures.draw", lambda plot: (b"png", b"pdf"))
    return tmp_path


def shrink(name, args, bert, elmo):
    small = {"data": [str(TREEBANK)], "device": "cpu", "executor": "local", "partition": None}
    small |= dict.fromkeys(["gpus", "memory", "time", "shards"])
    if name in ("train", "ablate", "distill"):
        small |= {"text": [str(TREEBANK / "train.mrg")], "keep_train_text": True, "steps": 2, "size": 8}
        small |= {"word_vectors": f"elmo:{elmo}" if args.recipe == "paper" else bert}
        small |= {"data": None} if args.no_dev else {}
        small |= {"seeds": 1, "grammar_steps": 2, "student_steps": 2}
    elif name == "train_elmo":
        small |= {"text": [str(TREEBANK / "train.mrg")], "keep_train_text": True, "steps": 2}
    elif name == "suite":
        small |= {
            "model": [bert],
            "encoder": ["bert"],
            "task": ["constituents"],
            "pool": ["avg"],
            "layer": ["1"],
        }
        small |= {"quick": False}
    elif name == "data":
        small |= {"data": None} if args.paths else {}
    elif name == "parse":
        small |= {} if args.fit_names else {"data": None}
    else:
        small |= {"model": [bert], "elmo": [elmo]}
        if getattr(args, "encoder", "") is None:
            small |= {"pool": ["avg"], "layer": ["1"]}
    if getattr(args, "among", None):
        small["data"] = args.data
    vars(args).update({flag: value for flag, value in small.items() if flag in vars(args)})


@pages_with("sh")
def test_commands(page, folder, models, command, monkeypatch):
    if page.name == "results.md":
        command("run", "--data", TREEBANK, "--encoder", "span-length")
    if page.name == "parsing.md":
        (folder / "runs" / "mine").mkdir(parents=True)
        shutil.copy(FOLDER / "diora.safetensors", folder / "runs" / "mine" / "best.safetensors")
    for module, args in commands(page):
        if module.__name__.removeprefix("probing.") in ("fit", "predict", "tag", "embed", "nearest", "match"):
            continue
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"The cat sat.\n")))
        shrink(module.__name__.removeprefix("probing."), args, *models)
        assert not module.run(args), args.command_line


def is_binary_tree(spans, words):
    return len({span[:2] for span in spans}) == words - 1 and (0, words) in {span[:2] for span in spans}


def shape(tensor):
    return tuple(tensor.shape)


# What each page says of its code. `names` are the variables, and `shown` the values of the bare expressions.
CLAIMS = {
    "architecture.md": lambda names, shown: (
        names["frame"].test_macro_f1.is_monotonic_decreasing
        and names["frame"].task.tolist() == ["next-tag"] * 2
    ),
    "data.md": lambda names, shown: (
        (0, len(shown[0][0]), "S") in shown[0][1] and len(names["sentences"]) == 25
    ),
    "diora.md": lambda names, shown: (
        shape(shown[0]) == (2, names["encoder"].dim)
        and is_binary_tree(shown[1][0], 7)
        and names["trees"] == shown[1]
        and 0 <= shown[2].item() < 70
        and [shape(cell) for cell in shown[3]] == [(1, 96)] * 2
        and all(cell.requires_grad for cell in shown[3])
        and is_binary_tree(shown[4][0], 3)
    ),
    "matching.md": lambda names, shown: (
        names["found"].match_phrase.tolist() == ["lawyer", "nurse"] and len(names["vectors"]) == 2
    ),
    "elmo.md": lambda names, shown: shape(shown[1]) == (3, 4, 2 * shown[0].shape[1]) and len(shown[0]) == 2,
    "models.md": lambda names, shown: (
        names["frame"].encoder.tolist() == ["Trigrams", "majority"]
        and names["frame"].test_accuracy.is_monotonic_decreasing
    ),
    "parsing.md": lambda names, shown: (
        is_binary_tree(names["spans"], 4) and all(span[2] for span in names["spans"])
    ),
    "results.md": lambda names, shown: "NP" in set(names["labels"].label),
    "scoring.md": lambda names, shown: 50 < shown[0] <= 100,
    "variants.md": lambda names, shown: (
        shown == [180] and (shape(names["vectors"]), names["vectors"].dtype) == ((2, 1536), torch.float32)
    ),
}


@pages_with("python")
def test_code(page, folder, models, command, monkeypatch):
    if page.name == "results.md":
        command("run", "--data", TREEBANK, "--encoder", "span-length")
    if page.name == "architecture.md":
        monkeypatch.setitem(TASKS, "next-tag", TASKS["label"])  # So that the page's entry is removed again.
    names, shown = {"path": FOLDER / "diora.safetensors", "word_vectors": torch.randn(1, 3, 768)}, []
    for source in blocks(page, "python"):
        for node in ast.parse(source.replace("find_elmo(None", f"find_elmo({models[1]!r}")).body:
            if isinstance(node, ast.Expr):
                shown.append(eval(ast.unparse(node), names))
            else:
                exec(ast.unparse(node), names)
    assert CLAIMS[page.name](names, shown)
