"""A packed folder holds what the loose one held, and runs use it as any other."""

import io
import json
import os
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest

from baselines.errors import UserError
from probing.records.store import PACK_FILE, Store
from probing.report import write_all
from tests.conftest import TREEBANK
from tests.probing.report.synthetic import probe, probe_row, store
from tests.probing.report.test_folder import contents
from tests.probing.sweep.conftest import start  # noqa: F401

RELEASE = TREEBANK.parent / "release-0.1" / "results"
THREE = [probe(probe_row(layer=layer), 80) for layer in "123"]


def names(out):
    return sorted(path.name for path in (out / "records").glob("*.*"))


def test_a_pack_of_the_first_release_gives_the_same_records_and_views_and_unpacks_with_tar(tmp_path):
    loose = shutil.copytree(RELEASE, tmp_path / "loose")
    write_all(loose)
    packed = tmp_path / "packed"
    shutil.copytree(RELEASE / "records", packed / "records")
    Store(packed).pack()
    assert names(packed) == ["packed.tar.xz"] and Store(packed).records() == Store(loose).records()
    write_all(packed)
    views = json.loads((loose / "outputs.json").read_text())["hashes"]
    assert len(views) > 20 and all((packed / n).read_bytes() == (loose / n).read_bytes() for n in views)
    with tarfile.open(packed / PACK_FILE) as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive}
    assert files == contents(RELEASE / "records") | {"packed.format": b"1\n"}


def test_a_new_record_counts_instead_of_the_packed_one_and_packing_again_keeps_all(tmp_path):
    Store(store(tmp_path / "twice", THREE[:2])).pack()
    newer = [THREE[0], replace(THREE[1], key="newer"), THREE[2]]
    twice = Store(store(tmp_path / "twice", newer[1:]))
    assert twice.records() == newer and twice.get(newer[1].row).key == "newer"
    twice.pack()
    Store(store(tmp_path / "once", newer[::-1])).pack()
    assert twice.records() == newer and contents(tmp_path / "twice") == contents(tmp_path / "once")


def test_packing_that_is_killed_or_overtaken_by_a_run_loses_nothing(tmp_path, monkeypatch):
    folder, unlink = Store(store(tmp_path, THREE)), Path.unlink

    def killed(path, **options):
        if path.suffix == ".json" and len(names(tmp_path)) < 4:
            raise KeyboardInterrupt
        unlink(path, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "unlink", killed)
        folder.pack()
    assert folder.records() == THREE

    newer, sync = [replace(record, key="newer") for record in THREE], os.fsync

    def overtaken(file):
        monkeypatch.setattr(os, "fsync", sync)
        store(tmp_path, newer)

    folder.put(replace(THREE[0], key="new"))
    monkeypatch.setattr(os, "fsync", overtaken)
    folder.pack()
    assert folder.records() == newer


def test_a_damaged_record_is_not_packed_over_a_whole_one(tmp_path):
    Store(store(tmp_path, THREE)).pack()
    (path,) = store(tmp_path, THREE[:1]).glob("records/*.json")
    path.write_text("{")
    Store(tmp_path).pack()
    assert path.read_text() == "{" and Store(tmp_path).records() == THREE[1:]
    path.unlink()
    assert Store(tmp_path).records() == THREE


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b[:-20],
        lambda b: b[:300] + bytes([b[300] ^ 1]) + b[301:],
        lambda b: b"",
        lambda b: b"oid 12",
    ],
)
def test_a_damaged_pack_stops_the_command_before_a_table_loses_rows(damage, command, tmp_path):
    Store(store(tmp_path, THREE[:2])).pack()
    write_all(store(tmp_path, THREE[2:]))
    (tmp_path / PACK_FILE).write_bytes(damage((tmp_path / PACK_FILE).read_bytes()))
    before = contents(tmp_path)
    status, _, error = command("tables", "--out", tmp_path)
    assert status == 2 and str(tmp_path / PACK_FILE) in error
    with pytest.raises(UserError, match="damaged"):
        Store(tmp_path).pack()
    assert contents(tmp_path) == before


def test_a_newer_pack_is_refused(tmp_path):
    (tmp_path / "records").mkdir()
    with tarfile.open(tmp_path / PACK_FILE, "w:xz") as archive:
        member = tarfile.TarInfo("packed.format")
        member.size = 1
        archive.addfile(member, io.BytesIO(b"2"))
    with pytest.raises(UserError, match="newer phrase-probe"):
        Store(tmp_path).records()


def test_a_run_reuses_packed_rows_and_computes_published_ones_again(run, table, tmp_path):
    out = tmp_path / "out"
    run("--encoder", "span-length", "random")
    before = table()
    Store(out).pack()
    assert "0 rows computed, 2 already stored" in run("--encoder", "random")[2]
    Store(out).publish()
    pack = (out / PACK_FILE).read_bytes()
    first, second = (run("--encoder", "random")[2] for _ in range(2))
    assert "2 rows computed" in first and "the largest 0.00" in first and "0 rows computed" in second
    assert table().equals(before) and len(names(out)) == 3 and (out / PACK_FILE).read_bytes() == pack


@pytest.mark.heavy
def test_shards_at_once_and_a_killed_run_lose_no_row_of_a_packed_folder(run, start, table, tmp_path):  # noqa: F811
    run("--encoder", "span-length", "random")
    Store(tmp_path / "out").publish()
    Store(tmp_path / "out").pack()
    selection = ("--encoder", "span-length", "tests.tiny_models:Signalled")
    killed = start(*selection, env=os.environ | {"SIGNAL": "SIGKILL"})
    shards = [
        start("--encoder", "bert", "--pool", "max", "--layer", "1", "2", "--shard", f"{n}/2") for n in (1, 2)
    ]
    for process in (killed, *shards):
        process.communicate()
    assert [process.returncode for process in (killed, *shards)] == [-9, 0, 0]
    assert run(*selection)[0] == 0
    assert len(table()) == 8 and set(table().status) == {"ok"}
