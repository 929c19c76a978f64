import socket
from pathlib import Path

import pytest

from baselines.errors import Unavailable
from baselines.runtime.files import cache_root
from baselines.runtime.settings import Runtime

SHARED = Path(__file__).resolve().parents[2] / "shared"
TREEBANK = Path(__file__).parent / "data" / "treebank"
USERS_CACHE = cache_root()


def downloaded(name):
    """One of NLTK's corpora, if the user already has it."""
    from probing.corpora import load_dataset

    try:
        return load_dataset(name, runtime=Runtime(cache_dir=USERS_CACHE, offline=True))
    except Unavailable:
        pytest.skip(f"{name} has not been downloaded: run `python -m probing.data {name}`")


@pytest.fixture(scope="session")
def shared():
    """The reference data that developers keep beside the repository."""
    if not SHARED.is_dir():
        pytest.skip("the reference data in ../shared is not here")
    return SHARED


@pytest.fixture
def command(capsys):
    """Runs `phrase-probe ARGS` in this process, and gives (exit status, stdout, stderr)."""
    from probing.cli.main import main

    def run(*args):
        try:
            status = main([str(arg) for arg in args])
        except SystemExit as stop:
            status = stop.code
        return (status, *capsys.readouterr())

    return run


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests get a cache of their own, and never ask the real server for ELMo."""
    with pytest.MonkeyPatch.context() as patch, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        patch.setenv("PHRASE_PROBE_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("PHRASE_PROBE_ELMO_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        yield


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """A folder with a random BERT of 6 layers, 16 wide, that reads 32 pieces at a time."""
    from tests.tiny_models import write_random_bert

    return write_random_bert(tmp_path_factory.mktemp("models") / "tiny-bert")


@pytest.fixture(scope="session")
def treebank():
    from probing.corpora import load_dataset

    return load_dataset(TREEBANK)
