import pytest
from filelock import FileLock

from baselines.runtime.settings import PAPER_ELMO
from tests.conftest import TREEBANK

HASH = "0123456789abcdef0123"
COMPUTED = {
    f"states/{HASH}/{HASH}.safetensors": 2_500_000,
    f"states/{HASH}/{HASH}.lock": 0,
    f"states/{HASH}/.{'ab' * 16}.partial": 500_000,
    f"vectors/{HASH}/{HASH}.safetensors": 1_500,
    f"names/{HASH}/{HASH}.safetensors": 30,
    f"trees/{HASH}/{HASH}.safetensors": 20,
}
DOWNLOADED = {
    f"elmo/{PAPER_ELMO}/elmo_{PAPER_ELMO}_options.json": 300,
    f"elmo/{PAPER_ELMO}/elmo_{PAPER_ELMO}_weights.hdf5.partial": 400,
    "corpora/wsj-sample.v1.zip": 4_000,
    "corpora/snli_1.0.zip": 1_000,
}
OTHERS = [
    "thesis.tex",
    "film.partial",
    "trees/wsj_0001.mrg",
    "trees/ptb/dev.safetensors",
    f"vectors/glove/{HASH}.safetensors",
    f"states/{HASH}/notes.txt",
    "corpora/mine.zip",
    "corpora/download/mine.txt",
    "elmo/mine/elmo_mine_weights.hdf5",
]


@pytest.fixture
def root(tmp_path):
    for name, size in {**COMPUTED, **DOWNLOADED, **dict.fromkeys(OTHERS, 7)}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(bytes(size))
    return tmp_path


def left(root):
    return {path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file()}


def test_show_gives_our_sizes_by_kind(command, root):
    status, out, _ = command("cache", "show", "--cache-dir", root)
    sizes = {line.split()[0]: " ".join(line.split()[1:3]) for line in out.splitlines()[4:]}
    assert status == 0
    assert sizes == {
        "states": "3.0 MB",
        "vectors": "1.5 kB",
        "names": "30 Bytes",
        "trees": "20 Bytes",
        "elmo": "700 Bytes",
        "corpora": "5.0 kB",
        "total": "3.0 MB",
    }


@pytest.mark.parametrize(
    ("flags", "gone"),
    [
        ((), ("states", "vectors", "names", "trees")),
        (("--downloads",), ("states", "vectors", "names", "trees", "elmo", "corpora")),
        (("elmo", "trees"), ("elmo", "trees")),
    ],
)
def test_clear_removes_what_is_asked_for_and_only_ours(command, root, flags, gone):
    assert command("cache", "clear", *flags, "--cache-dir", root)[0] == 0
    assert left(root) == {*OTHERS, *(name for name in COMPUTED | DOWNLOADED if not name.startswith(gone))}


def test_what_a_run_is_writing_stays(command, root):
    with FileLock(root / "states" / HASH / f"{HASH}.lock"):
        status, _, err = command("cache", "clear", "--cache-dir", root)
        assert status == 1 and str(root / "states" / HASH) in err
        assert left(root) & set(COMPUTED) == {name for name in COMPUTED if name.startswith("states")}


def test_all_that_a_real_run_caches_is_cleared(command, tiny_bert, tmp_path):
    cache = ("--cache-dir", tmp_path / "cache")
    for number, encoder in enumerate((["bert-random", "--layer", 1], ["tests.tiny_models:Edges"])):
        axes = ("--model", tiny_bert, "--pool", "max", "--subwords", "mean") if number == 0 else ()
        flags = ("--data", TREEBANK, "--out", tmp_path / str(number), *axes, *cache)
        assert command("export", "--encoder", *encoder, *flags)[0] == 0
    assert {name.split("/")[0] for name in left(tmp_path / "cache")} == {"states", "vectors"}
    assert command("cache", "clear", *cache)[0] == 0
    assert not left(tmp_path / "cache")


def test_an_absent_folder_is_not_made_and_mistakes_are_named(command, root):
    assert command("cache", "clear", "--cache-dir", root / "absent")[0] == 0
    assert not (root / "absent").exists()
    for words, cause in (["clear", "state"], "'state'"), (["--cache-dir", root / "thesis.tex"], "thesis.tex"):
        status, _, err = command("cache", "--cache-dir", root, *words)
        assert status == 2 and cause in err
