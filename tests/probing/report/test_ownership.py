"""The user's own files in an output folder are never overwritten or removed."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from zipfile import ZipFile

import pytest

from baselines.errors import UserError
from probing import evaluate
from probing.report import check_folder, folder, write_all
from tests.conftest import TREEBANK
from tests.probing.report.synthetic import probe, probe_row, store
from tests.probing.report.test_folder import TWO, contents

MORE = [probe(probe_row("diora", "small"), 70), probe(probe_row(dataset="other"), 70)]
NAMES = ["summary.md", "report.html", "probe.csv", "outputs.json", "tables/{}_labels.tex"]
NAMES += ["figures/{}_confusions.png"]


@pytest.fixture(autouse=True)
def no_drawing(monkeypatch):
    monkeypatch.setattr(
        "probing.report.figures.draw", lambda plot: (b"\x89PNG" + repr(plot).encode(), b"%PDF")
    )


def as_version_0_1(out):
    """That version listed the tables and figures, and no hashes. It had another summary, and no methods."""
    shutil.copy(TREEBANK.parent / "release-0.1/results/summary.md", out)
    for path in out.glob("tables/methods.*"):
        path.unlink()
    names = [name for name in json.loads((out / "outputs.json").read_text())["hashes"] if "/" in name]
    (out / "outputs.json").write_text(json.dumps({"format": 1, "files": dict.fromkeys(names, "")}))
    (out / ".outputs-history").unlink()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("verb", ["run", "compare"])
def test_a_users_file_stops_a_run_before_any_work(command, tmp_path, verb, name):
    mine = tmp_path / name.format("toy")
    mine.parent.mkdir(exist_ok=True)
    mine.write_text('{"mine": 1}')
    flags = ["--data", TREEBANK, "--name", "toy", "--encoder", "span-length", "--out", tmp_path]
    status, _, error = command(verb, *flags)
    assert status == 2 and str(mine) in error
    assert contents(tmp_path) == {name.format("toy"): b'{"mine": 1}'}


def test_a_users_file_stops_evaluate_before_any_work(tmp_path, treebank):
    (tmp_path / "summary.md").write_text("mine")
    with pytest.raises(UserError, match="summary.md"):
        evaluate(object(), treebank, out=tmp_path)
    assert contents(tmp_path) == {"summary.md": b"mine"}


@pytest.mark.parametrize("name", [name for name in NAMES if name != "outputs.json"])
def test_a_file_of_ours_that_was_edited_is_kept(command, tmp_path, name):
    write_all(store(tmp_path, TWO))
    path = tmp_path / name.format("toy")
    path.write_bytes(path.read_bytes() + b"my note\n")
    before = contents(store(tmp_path, MORE))
    status, _, error = command("tables", "--out", tmp_path)
    assert status == 2 and str(path) in error
    assert contents(tmp_path) == before
    path.unlink()
    assert command("tables", "--out", tmp_path)[0] == 0


def test_other_names_are_free_and_every_name_that_we_write_is_guarded(written, tmp_path):
    ours = json.loads((written / "outputs.json").read_text())["hashes"]
    assert set(folder.Folder(written).contents) == set(ours)
    (tmp_path / "tables").mkdir()
    mine = dict.fromkeys(("notes.md", "tables/toy_notes.md", "tables/paper_labels.md"), b"mine")
    for name, content in mine.items():
        (tmp_path / name).write_bytes(content)
    check_folder(tmp_path, ["toy"])
    write_all(store(tmp_path, TWO))
    assert mine.items() <= contents(tmp_path).items()


@pytest.mark.parametrize("name", ["tables", "summary.md/inside"])
def test_a_file_for_a_folder_and_a_folder_for_a_file_are_refused(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(UserError, match=name.split("/")[0]):
        check_folder(tmp_path)


def test_a_folder_without_hashes_is_known_by_its_records(tmp_path):
    write_all(store(tmp_path, TWO))
    as_version_0_1(tmp_path)
    check_folder(tmp_path)
    for name, content in [("summary.md", "# My notes\n"), ("figures/toy_verb-tags.pdf", "%PDF")]:
        (tmp_path / name).write_text(content)
        with pytest.raises(UserError, match=name):
            check_folder(tmp_path)
        (tmp_path / name).unlink()
    shutil.rmtree(tmp_path / "records")
    with pytest.raises(UserError, match="probe.csv"):
        check_folder(tmp_path)
    table = tmp_path / "tables/toy_labels.md"
    table.write_bytes(table.read_bytes() + b"my note")
    write_all(store(tmp_path, MORE))
    assert "diora" in (tmp_path / "probe.csv").read_text()
    with ZipFile(tmp_path / ".outputs-0.1.zip") as copies:
        assert copies.read("tables/toy_labels.md").endswith(b"my note")


@pytest.mark.parametrize("release", ["0.1", "with hashes"])
def test_a_csv_file_without_rows_from_an_earlier_release_goes_unless_it_was_edited(tmp_path, release):
    write_all(store(tmp_path, TWO))
    path, header = tmp_path / "cluster.csv", b"dataset,setting,f1_mean,format\n"
    assert not path.exists()
    manifest = json.loads((tmp_path / "outputs.json").read_text())
    manifest["hashes"][path.name] = folder.content_hash(path.name, header)
    (tmp_path / "outputs.json").write_text(json.dumps(manifest))
    if release == "0.1":
        as_version_0_1(tmp_path)
    path.write_bytes(header + b"my note\n")
    with pytest.raises(UserError, match=path.name):
        write_all(tmp_path)
    path.write_bytes(header)
    write_all(tmp_path)
    assert not path.exists()


@pytest.mark.parametrize("writes", [0, 1, 4, 12])
def test_a_run_that_is_killed_while_writing_leaves_no_strange_file(tmp_path, monkeypatch, writes):
    write_all(store(tmp_path, TWO))
    allowed, write = iter(range(writes)), folder.write_atomically
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(folder, "write_atomically", lambda *args: (next(allowed), write(*args)))
        write_all(store(tmp_path, MORE))
    check_folder(tmp_path)
    write_all(tmp_path)
    assert (tmp_path / "tables/other_labels.md").exists()


def test_a_git_checkout_over_a_later_run_is_still_ours(tmp_path):
    write_all(store(tmp_path, TWO))
    (tmp_path / ".outputs-history").unlink()  # It is not committed.
    committed = contents(tmp_path)
    for restored in (committed, ["probe.csv"]):
        write_all(store(tmp_path, MORE))
        for name in restored:
            text = committed[name]
            (tmp_path / name).write_bytes(text if "figures/" in name else text.replace(b"\n", b"\r\n"))
        check_folder(tmp_path)


def test_a_check_passes_while_another_run_writes(tmp_path):
    def write():
        for record in (*TWO, *MORE):
            write_all(store(tmp_path, [record]))

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        while not writing.done():
            check_folder(tmp_path)
            time.sleep(0.005)
    writing.result()
    assert (tmp_path / "tables/other_labels.md").exists()
