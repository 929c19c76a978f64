import json
import re
import shutil

import pytest

from baselines.elmo import PAPER_ELMO, files, find_elmo
from baselines.errors import Unavailable, UserError
from baselines.runtime.settings import Runtime
from tests.elmo.server import serve
from tests.elmo.tiny import write_random_elmo

STEM = f"/{PAPER_ELMO}/elmo_{PAPER_ELMO}"


@pytest.fixture
def folder(tmp_path):
    return write_random_elmo(tmp_path / "my [tiny] model")


@pytest.fixture
def find(tmp_path):
    return lambda name, **options: find_elmo(name, Runtime(cache_dir=tmp_path / "cache", **options))


@pytest.fixture
def mirror(folder, monkeypatch):
    with serve({f"{STEM}_{path.name}": path.read_bytes() for path in folder.iterdir()}) as server:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("PHRASE_PROBE_ELMO_URL", f"{server.url}/")
        yield server


def test_the_default_downloads_once(find, folder, mirror):
    found = find(None)
    assert (found.name, found.token_width, found.fingerprint) == (PAPER_ELMO, 8, find(folder).fingerprint)
    assert find(PAPER_ELMO) == find(None, offline=True) == found
    assert len(mirror.ranges) == 2
    found.weights.write_bytes(found.weights.read_bytes()[:999])
    assert find(None) == found


def test_a_mirrors_files_never_pass_for_the_official_ones(find, mirror, monkeypatch):
    find(None)
    monkeypatch.delenv("PHRASE_PROBE_ELMO_URL")
    with pytest.raises(Unavailable, match="offline.*--elmo DIR"):
        find(None, offline=True)
    monkeypatch.setattr(files, "_OFFICIAL_URL", mirror.url)
    with pytest.raises(Unavailable, match="wrong size"):
        find(None)


def test_a_failed_download_gives_a_reason_and_a_remedy(find, mirror):
    with pytest.raises(Unavailable) as caught:
        find("2x1024_128_2048cnn_1xhighway")
    assert caught.value.reason == "ELMo weights: the download was refused (HTTP 404)"
    assert "--elmo DIR" in caught.value.remedy


def test_a_login_page_does_not_stay_in_the_cache(find, mirror):
    good = dict(mirror.files)
    mirror.files.update(dict.fromkeys(good, b"<html>Please log in</html>"))
    with pytest.raises(Unavailable, match="damaged"):
        find(None)
    mirror.files.update(good)
    assert find(None).token_width == 8


def test_the_fingerprint_follows_content_alone(find, folder, tmp_path):
    original = find(folder)
    copy = shutil.copytree(folder, tmp_path / "copy")
    options = json.loads((copy / "options.json").read_text())
    (copy / "options.json").write_text(json.dumps(options, indent=2), encoding="utf-8-sig", newline="\r\n")
    (copy / "._weights.hdf5").touch()
    assert (original.name, find(copy).name) == ("my [tiny] model", "copy")
    assert find(copy).fingerprint == original.fingerprint
    options["lstm"]["cell_clip"] = 2
    (copy / "options.json").write_text(json.dumps(options))
    assert find(copy).fingerprint != original.fingerprint
    assert find(write_random_elmo(folder, seed=1)).fingerprint != original.fingerprint


def test_the_weights_are_hashed_once(find, folder, monkeypatch):
    first = find(folder)
    monkeypatch.setattr(files, "file_digest", None)
    assert find(folder) == first


def test_official_files_in_a_folder_keep_their_name(find, folder):
    (folder / "weights.hdf5").rename(folder / f"elmo_{PAPER_ELMO}_weights.hdf5")
    assert find(folder).name == PAPER_ELMO


def test_wrong_names(find, folder):
    for name, message in [
        ("2x4096_512_2048cnn_2xhiway", f"Did you mean {PAPER_ELMO}"),
        (folder / "gone", "no such folder"),
        (folder / "weights.hdf5", "Give the folder"),
        (folder.parent, "exactly one *options.json, and has none"),
    ]:
        with pytest.raises(UserError, match=re.escape(message)) as caught:
            find(name, offline=True)
        assert not isinstance(caught.value, Unavailable)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("weights.hdf5", lambda old: old[: len(old) // 2], "cut short"),
        ("weights.hdf5", lambda old: b"", "cut short"),
        ("weights.hdf5", lambda old: old.replace(b"SNOD", b"????"), "weights.hdf5"),
        ("options.json", lambda old: old[:50], "not an ELMo options file.*line 1"),
        ("options.json", lambda old: b"[]", "not an ELMo options file"),
        ("options.json", lambda old: b"{}", "lacks 'char_cnn'"),
        ("options.json", lambda old: old.replace(b'"dim": 24', b'"dim": "24"'), "'24' is not a valid size"),
        ("options.json", lambda old: old.replace(b'"dim": 24', b'"dim": 25'), r"W_0 has shape \(16, 96\)"),
        ("options.json", lambda old: old.replace(b'highway": 2', b'highway": 1'), "CNN_high_1"),
        ("options.json", lambda old: old.replace(b'highway": 2', b'highway": 3'), "W_carry is missing"),
        ("options.json", lambda old: old.replace(b'layers": 2', b'layers": 3'), "two LSTM layers"),
        ("options.json", lambda old: old.replace(b'clip": 3', b'clip": NaN'), "nan is not a valid clip"),
        ("options.json", lambda old: old.replace(b"relu", b"gelu"), "unknown activation 'gelu'"),
    ],
)
def test_damaged_files(find, folder, name, change, message):
    (folder / name).write_bytes(change((folder / name).read_bytes()))
    with pytest.raises(UserError, match=message) as caught:
        find(folder)
    assert not isinstance(caught.value, Unavailable)
