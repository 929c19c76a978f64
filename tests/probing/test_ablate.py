import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

from baselines.errors import UserError
from diora_model import DioraEncoder
from diora_model.training.trainer import DioraLearner
from probing.ablations import ABLATIONS, PAPER_CODES, PAPER_LAYERS, OutputFolder, plan
from probing.bracketing.binarize import binarize
from probing.cli.main import main
from probing.methods.cluster import sentences_of

TREEBANK = Path(__file__).parents[1] / "data" / "treebank"


def flags(folder, tiny_bert):
    budget = ("--size", 8, "--steps", 2, "--batch-size", 2, "--negatives", 5, "--word-vectors", tiny_bert)
    text = ("--text", TREEBANK / "train.mrg", "--keep-train-text", "--data", TREEBANK)
    return (
        "ablate",
        *budget,
        *text,
        "--runs",
        folder / "runs",
        "--out",
        folder / "out",
        "--codes",
        25,
        "--layers",
        3,
    )


@pytest.fixture(scope="module")
def done(tmp_path_factory, tiny_bert):
    folder = tmp_path_factory.mktemp("ablations")
    assert main([*map(str, flags(folder, tiny_bert)), "--seeds", "2"]) == 0
    return folder


def table(folder):
    return pd.read_csv(folder / "out" / "ablations.csv")


def test_the_paper_takes_ten_models_a_seed():
    models = plan(ABLATIONS, PAPER_CODES, PAPER_LAYERS, [0, 1])
    assert len({model.name for model in models}) == len(models) == 20
    assert models[0].ablations == ("argmax", "codes")


def test_the_files_state_the_budget_and_every_row(done):
    frame = table(done)
    assert set(frame.status) == {"ok"} and set(frame.split) == {"dev", "all"}
    assert set(zip(frame.codes, frame.layers, frame.seed, frame.steps, frame["size"], strict=True)) == {
        (codes, layers, seed, 2, 8) for codes, layers in ((25, 2), (0, 3)) for seed in (0, 1)
    }
    plain = frame[frame.encoder == "diora"].f1_mean
    assert (
        len(plain)
        == len(frame[frame.encoder == "diora"].drop_duplicates(["f1_mean", "dev_unlabelled_f1"]))
        == 2
    )
    page = (done / "out" / "ablations.md").read_text("utf-8")
    shown = re.search(r"\| DIORA +\| +\| +3 \| +([\d.]+) ± ([\d.]+) ", page)
    assert list(map(float, shown.groups())) == pytest.approx([plain.mean(), plain.std()], abs=0.06)
    assert "2 steps" in page
    assert sorted(path.name for path in (done / "out").iterdir()) == [
        "ablations.csv",
        "ablations.md",
        "figure2.pdf",
        "figure2.png",
    ]


def test_the_argmax_recall_is_that_of_a_plain_count(done, treebank):
    encoder = DioraEncoder(done / "runs" / "codes-25-layers-2-seed-1" / "best.safetensors", kind="diora-cb")
    sentences = sentences_of(treebank, "max10", "all")
    votes = []
    for sentence in sentences:
        tree = sorted(binarize(sentence, "right"))
        code = dict(zip(tree, encoder.codes([sentence.words], [tree]).tolist(), strict=True))
        votes += [(code[start, end], label) for start, end, label in sentence.phrases()]
    right = pd.Series(votes).value_counts().groupby(lambda vote: vote[0]).max().sum()
    (recall,) = table(done).query("assign == 'argmax' and seed == 1").recall
    assert recall == pytest.approx(100 * right / len(votes), abs=0.006)


def test_a_second_run_trains_nothing_and_never_misstates_the_budget(
    command, done, tiny_bert, tmp_path, monkeypatch
):
    shutil.copytree(done / "runs", tmp_path / "runs")
    monkeypatch.setattr(DioraLearner, "step", None)
    assert command(*flags(tmp_path, tiny_bert), "--seeds", 2)[0] == 0
    for change, message in ((("--size", 9), "size was 8"), (("--steps", 1), "steps 2")):
        status, _, err = command(*flags(tmp_path, tiny_bert), *change)
        assert status == 2 and message in err and "--runs" in err
    assert table(tmp_path).equals(table(done))


def test_a_model_that_diverges_does_not_end_the_rest(command, tiny_bert, tmp_path, monkeypatch):
    def step(learner, *vectors, working=DioraLearner.step):
        if learner.average.architecture.codes:
            raise FloatingPointError
        return working(learner, *vectors)

    monkeypatch.setattr(DioraLearner, "step", step)
    status, out, _ = command(*flags(tmp_path, tiny_bert))
    frame = table(tmp_path)
    assert status == 1 and "not finite" in " ".join(out.split())
    assert set(frame[frame.codes == 0].status) == {"ok"}
    assert frame[frame.codes == 25].f1_mean.isna().all()
    assert frame[frame.codes == 25].status.str.contains("step 1").all()


@pytest.mark.parametrize(
    "name",
    ["out/ablations.csv", "out/ablations.md", "out/figure2.png", "runs/codes-0-layers-3-seed-0/log.csv"],
)
def test_a_users_file_stops_the_run_before_any_training(command, tiny_bert, tmp_path, monkeypatch, name):
    (path := tmp_path / name).parent.mkdir(parents=True)
    path.write_text("mine")
    monkeypatch.setattr(DioraLearner, "step", None)
    status, _, err = command(*flags(tmp_path, tiny_bert))
    assert status == 2 and str(path) in err and path.read_text() == "mine"


def test_our_files_are_known_with_or_without_their_hashes_and_an_edit_is_kept(done, tmp_path):
    out = OutputFolder(shutil.copytree(done / "out", tmp_path / "out"), tmp_path / "runs")
    assert len(out.check()) == 4
    assert len(OutputFolder(TREEBANK.parents[2] / "results" / "ablations", tmp_path).check()) == 4
    page = out.out / "ablations.md"
    for _ in ("by their form", "by their hashes"):
        before = page.read_bytes()
        page.write_bytes(before + b"My note.\n")
        with pytest.raises(UserError, match="ablations.md"):
            out.replace({})
        page.write_bytes(before)
        out.replace({page.name: before})
