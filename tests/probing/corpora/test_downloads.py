"""Every route to the corpora that are known by name, with invented files on a loopback server."""

import http.server
import os
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import nltk
import pytest

from baselines.errors import Unavailable, UserError
from baselines.runtime.settings import Runtime
from probing.corpora import downloads, load_dataset
from probing.corpora.loading import read_sentences

FILES = ("combined/wsj_0001.mrg", "combined/wsj_0100.mrg", "combined/wsj_0199.mrg")


def wsj_sample(runtime):
    return load_dataset(runtime=runtime)


@pytest.fixture
def asked_for(monkeypatch, tmp_path):
    """A machine with no NLTK data and no conda, and a server of `site/`. Gives the paths asked for."""
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    monkeypatch.setattr(nltk.data, "path", [])
    monkeypatch.delenv("NLTK_DATA", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(Handler, directory=tmp_path / "site")
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(downloads, "NLTK_URL", address)
        for name in downloads.NLI_URLS:
            monkeypatch.setitem(downloads.NLI_URLS, name, f"{address}/{name}_1.0.zip")
        yield asked
        server.shutdown()


@pytest.fixture
def origin(asked_for, monkeypatch, write, numbered, tmp_path):
    """An NLTK data folder that nothing points to yet."""
    for number, file in enumerate(FILES):
        write(numbered(number), f"origin/corpora/treebank/{file}")
    for file in ("train.txt", "test.txt"):
        write("a DT B-NP\n\n" * 5, f"origin/corpora/conll2000/{file}")
    corpora = downloads.CORPORA
    monkeypatch.setitem(corpora, "wsj-sample", replace(corpora["wsj-sample"], files=FILES, count=3))
    monkeypatch.setitem(corpora, "conll2000", replace(corpora["conll2000"], count=10))
    return tmp_path / "origin"


@pytest.fixture
def runtime(tmp_path):
    return Runtime(cache_dir=tmp_path / "cache")


def cached(runtime):
    return sorted(path.name for path in (runtime.cache_dir / "corpora").iterdir() if path.suffix != ".lock")


def install(write, name, body):
    write(f"#!{sys.executable}\nimport os, shutil, sys\n{body}\n", f"bin/{name}").chmod(0o755)


@pytest.mark.parametrize("packed", [False, True])
def test_an_existing_folder_comes_first_and_is_needed_once(origin, runtime, asked_for, monkeypatch, packed):
    if packed:
        shutil.make_archive(origin / "corpora/treebank", "zip", origin / "corpora", "treebank")
        shutil.rmtree(origin / "corpora/treebank")
    monkeypatch.setenv("NLTK_DATA", f"missing{os.pathsep}{origin}")
    dataset = wsj_sample(runtime)
    assert (dataset.name, dataset.dev[0].words[0], asked_for) == ("wsj-sample", "1", [])
    shutil.rmtree(origin)
    assert wsj_sample(runtime) == dataset


@pytest.mark.parametrize("damage", [lambda b: b[:-30], lambda b: b"", lambda b: b.replace(b"cats", b"dogs")])
def test_a_damaged_cache_is_rebuilt(origin, runtime, monkeypatch, caplog, damage):
    monkeypatch.setenv("NLTK_DATA", str(origin))
    dataset = wsj_sample(runtime)
    path = downloads.cached_corpus("wsj-sample", runtime)
    path.write_bytes(damage(path.read_bytes()))
    assert wsj_sample(runtime) == dataset
    assert "damaged" in caplog.text


def test_an_incomplete_folder_is_not_taken_for_the_sample(origin, runtime, monkeypatch, caplog):
    monkeypatch.setenv("NLTK_DATA", str(origin))
    (origin / "corpora/treebank" / FILES[0]).write_text("")
    with pytest.raises(Unavailable):
        wsj_sample(runtime)
    assert "not a whole copy" in caplog.text


def test_simultaneous_runs_download_once(origin, runtime, asked_for, tmp_path):
    shutil.make_archive(tmp_path / "site/corpora/treebank", "zip", origin / "corpora", "treebank")
    with ThreadPoolExecutor(3) as pool:
        assert len({dataset.fingerprint for dataset in pool.map(wsj_sample, [runtime] * 3)}) == 1
    assert (asked_for, cached(runtime)) == (["/corpora/treebank.zip"], ["wsj-sample.v1.zip"])


@pytest.mark.parametrize("tool", ["micromamba", "conda"])
def test_conda_forge_gives_both_corpora_and_leaves_nothing(origin, runtime, asked_for, write, caplog, tool):
    install(
        write,
        tool,
        "assert sys.argv[1] == 'create' and sys.argv[-1] == 'nltk_data' and 'conda-forge' in sys.argv\n"
        "os.makedirs(os.environ['CONDA_PKGS_DIRS'])\n"
        f"shutil.copytree({str(origin)!r}, sys.argv[sys.argv.index('-p') + 1] + '/lib/nltk_data')",
    )
    write("left by a killed run", "cache/corpora/download/env/lib/nltk_data/x")
    assert wsj_sample(runtime).name == "wsj-sample"
    assert (asked_for, cached(runtime)) == (
        ["/corpora/treebank.zip"],
        ["conll2000.v1.zip", "wsj-sample.v1.zip"],
    )
    assert f"{tool} is installing" in caplog.text
    chunks = load_dataset("conll2000", runtime=replace(runtime, offline=True))
    assert (chunks.name, chunks.is_treebank, len(chunks.test)) == ("conll2000", False, 5)


def test_the_error_gives_each_failure_and_the_remedy(runtime, asked_for, write):
    with pytest.raises(Unavailable, match="404.*not on the PATH.*NLTK_DATA=DIR.*--data"):
        wsj_sample(runtime)
    install(write, "mamba", "sys.exit('channel not found')")
    with pytest.raises(Unavailable, match="mamba.*channel not found"):
        wsj_sample(runtime)
    assert cached(runtime) == []


def test_offline_tries_neither_download(command, runtime, asked_for, write, tmp_path):
    install(write, "micromamba", f"open({str(tmp_path / 'called')!r}, 'w')")
    status, _, err = command("data", "--offline", "--cache-dir", runtime.cache_dir)
    assert (status, asked_for) == (2, []) and "--offline is set" in err
    assert not (tmp_path / "called").exists()


def test_nli(asked_for, runtime, write, tmp_path):
    for name, text in {
        "snli_1.0/snli_1.0_dev.jsonl": '{"sentence1": "A dog", "sentence2": "It runs"}\n',
        "snli_1.0/snli_1.0_dev.txt": "sentence1\tsentence2\nIts\ttwin\n",
        "snli_1.0/README.txt": "Not a sentence of the corpus.",
        "__MACOSX/snli_1.0/._snli_1.0_dev.txt": "\0",
    }.items():
        write(text, f"unpacked/{name}")
    shutil.make_archive(tmp_path / "site/snli_1.0", "zip", tmp_path / "unpacked")
    write("<html>Please log in</html>", "site/multinli_1.0.zip")
    online, offline = runtime, replace(runtime, offline=True)
    with pytest.raises(Unavailable, match="offline.*give the path"):
        downloads.download_nli("snli", offline)
    path = downloads.download_nli("snli", online)
    path.write_bytes(path.read_bytes()[:-40])
    assert downloads.download_nli("snli", online) == downloads.download_nli("snli", offline) == path
    assert list(read_sentences([path])) == [["A", "dog"], ["It", "runs"]]
    with pytest.raises(Unavailable, match="not a whole zip"):
        downloads.download_nli("multinli", online)
    with pytest.raises(UserError, match="Did you mean multinli"):
        downloads.download_nli("multi-nli", online)
