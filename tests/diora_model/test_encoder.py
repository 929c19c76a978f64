import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from baselines.errors import UserError
from baselines.runtime.settings import Runtime
from baselines.word_vectors import load_word_vectors
from diora_model import MAX_WORDS, Architecture, Diora, DioraEncoder, formats, inference
from diora_model.checkpoint import read_checkpoint
from diora_model.inference import ChartCache
from diora_model.training.trainer import train
from tests.diora_model.naive import NaiveChart

SENTENCES = [
    text.split() for text in ("The cat saw a dog .", "bird", "a zebra", "the old dog saw a bird .", "")
]
SPANS = [[(3, 5), (0, 6), (1, 2)], [(0, 1)], [], [(0, 3), (0, 3)], []]


def naive_cells(checkpoint, glove, field):
    """(spans, 2, size), by the plain recursion."""
    model, vectors = Diora.load(checkpoint).requires_grad_(False), load_word_vectors(glove, Runtime())
    charts = [NaiveChart(model, vectors([word.lower() for word in words])) for words in SENTENCES]
    pairs = [
        (c.inside(*span), c.outside(*span)) for c, own in zip(charts, SPANS, strict=True) for span in own
    ]
    return torch.stack([torch.stack([getattr(cell, field) for cell in pair]) for pair in pairs])


@pytest.fixture(scope="module")
def cells(trained, glove):
    return naive_cells(trained, glove, "vector")


@pytest.mark.parametrize("share", [0.0, 1.0], ids=["padded", "one length a batch"])
def test_vectors_come_in_the_order_given_however_they_are_batched(trained, cells, monkeypatch, share):
    monkeypatch.setattr(inference, "CPU_SHORTEST_SHARE", share)
    encoder = DioraEncoder(trained, kind="diora-cb")
    torch.testing.assert_close(encoder.encode(SENTENCES, SPANS), cells.flatten(1))
    assert encoder.encode([], []).shape == (0, encoder.dim)
    assert encoder.trees(SENTENCES) == [encoder.trees([words])[0] for words in SENTENCES]
    assert list(map(len, encoder.trees(SENTENCES))) == [5, 0, 1, 6, 0]


def test_code_scores_and_codes(trained, glove):
    encoder = DioraEncoder(trained, kind="diora-cb-scores")
    book = encoder.model.codebook
    scores = naive_cells(trained, glove, "uncoded") @ (book.codes @ book.projection).T
    torch.testing.assert_close(encoder.encode(SENTENCES, SPANS), scores.flatten(1))
    assert torch.equal(encoder.codes(SENTENCES, SPANS), scores[:, 0].argmax(1))


def test_a_batch_is_halved_when_memory_runs_out(trained, sentences, monkeypatch):
    encoder, forward = DioraEncoder(trained), Diora.forward
    spans = [[(0, 2)]] * len(sentences)
    expected = encoder.encode(sentences, spans)

    def small(model, vectors, *rest):
        if len(vectors) > 8:
            raise torch.OutOfMemoryError
        return forward(model, vectors, *rest)

    monkeypatch.setattr(Diora, "forward", small)
    torch.testing.assert_close(encoder.encode(sentences, spans), expected)


def test_the_random_control_is_seeded_and_untrained(trained, cells):
    first, again, other = (DioraEncoder(trained, kind="diora-random", seed=seed) for seed in (1, 1, 2))
    vectors = first.encode(SENTENCES, SPANS)
    assert torch.equal(vectors, again.encode(SENTENCES, SPANS))
    assert not torch.allclose(vectors, other.encode(SENTENCES, SPANS), atol=0.1)
    assert not torch.allclose(vectors, cells.flatten(1), atol=0.1)
    assert first.fingerprint == again.fingerprint != other.fingerprint
    assert first.about["trained_on"] == "nothing"
    assert DioraEncoder(trained, seed=1).fingerprint == DioraEncoder(trained, seed=2).fingerprint


def test_moved_word_vectors_are_accepted_and_others_refused(trained, glove, cells, tmp_path):
    (moved := tmp_path / "moved.txt").write_text(glove.read_text())
    torch.testing.assert_close(
        DioraEncoder(trained, word_vectors=moved).encode(SENTENCES, SPANS), cells.flatten(1)
    )
    moved.write_text(glove.read_text().replace("-", ""))
    with pytest.raises(UserError, match="trained on other word vectors"):
        DioraEncoder(trained, word_vectors=moved).encode(SENTENCES, SPANS)


def test_mistakes_are_named(trained, sentences, recipe, tmp_path):
    with pytest.raises(UserError, match=f"has {MAX_WORDS + 1} words, and DIORA takes at most"):
        DioraEncoder(trained).encode([["a"] * (MAX_WORDS + 1)], [[(0, 2)]])
    with pytest.raises(UserError, match="is a string"):
        DioraEncoder(trained).trees(["the cat"])
    plain = replace(recipe, steps=1, architecture=replace(recipe.architecture, codes=0))
    with pytest.raises(UserError, match="has no codebook"):
        DioraEncoder(train(sentences, plain, tmp_path), kind="diora-cb")


class Toucher:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_a_pickle_is_not_run(tmp_path):
    torch.save({"state_dict": Toucher(tmp_path / "touched")}, tmp_path / "model.pt")
    with pytest.raises(UserError, match="more than tensors"):
        Diora.load(tmp_path / "model.pt")
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize("keep", [0, 5, 100, -4])
def test_a_truncated_checkpoint_is_refused(trained, tmp_path, keep):
    (tmp_path / "cut").write_bytes(trained.read_bytes()[:keep])
    with pytest.raises(UserError, match="no DIORA checkpoint"):
        Diora.load(tmp_path / "cut")


def test_a_newer_format_is_refused(trained, monkeypatch):
    monkeypatch.setattr(formats, "FORMAT_VERSION", 0)
    with pytest.raises(UserError, match="format 1"):
        Diora.load(trained)


def test_the_commands_help_needs_no_torch():
    code = "import sys, diora_model, probing.train; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("outside", [False, True])
def test_progress_is_reported_within_one_sentence(outside):
    shares = []
    Diora(4, Architecture(size=4))(torch.ones(1, 30, 4), outside=outside, advance=shares.append)
    assert max(shares) < 0.1 and sum(shares) == pytest.approx(1)


@pytest.mark.parametrize(("room", "charts"), [(1 << 20, 1), (0, 5)])
def test_one_chart_serves_cells_code_scores_and_trees(trained, tmp_path, monkeypatch, room, charts):
    def results(**options):
        cells, scores = (
            DioraEncoder(trained, kind=kind, **options) for kind in ("diora-cb", "diora-cb-scores")
        )
        words, spans = SENTENCES[:1], SPANS[:1]
        found = [cells.encode(words, spans), scores.encode(words, spans), trees := scores.trees(words)]
        return [*found, cells.encode(words, trees), scores.encode(words, trees)]

    expected, filled, forward = results(), [], Diora.forward
    monkeypatch.setattr(Diora, "forward", lambda *args: filled.append(1) or forward(*args))
    torch.testing.assert_close(results(cache=(cache := ChartCache(tmp_path, room))), expected, atol=0, rtol=0)
    assert len(filled) == charts
    untrained = DioraEncoder(trained, kind="diora-random", cache=cache)
    assert not torch.allclose(untrained.encode(SENTENCES[:1], SPANS[:1]), expected[0], atol=0.1)


def test_a_sentence_that_recurs_with_other_spans_costs_no_further_chart(trained, tmp_path, monkeypatch):
    encoder, words = DioraEncoder(trained, cache=ChartCache(tmp_path)), list("abcde")
    calls = [([words], [[(0, 2), (2, 4)]]), ([words, words], [[(1, 3), (3, 5)], [(0, 3), (1, 4)]])]
    expected = [encoder.encode(*call) for call in calls]
    monkeypatch.setattr(Diora, "forward", None)
    torch.testing.assert_close([encoder.encode(*call) for call in calls], expected, atol=0, rtol=0)


def test_parse_gives_the_trees_and_their_vectors(trained):
    encoder = DioraEncoder(trained, kind="diora-cb-scores")
    trees, vectors = encoder.parse(SENTENCES, "none")
    assert trees == encoder.trees(SENTENCES, punctuation="none")
    torch.testing.assert_close(vectors, encoder.encode(SENTENCES, trees))
    # E, V, R, both halves of W₀, W₁, S and the codebook's W; the root and two biases; five codes.
    assert encoder.parameters == 12 * 12 * 8 + 12 * 3 + 5 * 12


@pytest.mark.parametrize("setting", ["normal_codes", "hard_chart"])
def test_only_the_new_settings_need_format_2(trained, tmp_path, monkeypatch, setting):
    saved = read_checkpoint(trained)
    model = Diora(12, replace(saved.model.architecture, **{setting: True}))
    replace(saved, model=model).write(tmp_path / "new")
    assert Diora.load(tmp_path / "new").architecture == model.architecture
    assert (model.codebook.codes.std() > 0.7) == (setting == "normal_codes")
    monkeypatch.setattr(formats, "FORMAT_VERSION", 1)
    with formats.opened(trained) as stored:
        assert setting not in stored.facts["architecture"]
    with pytest.raises(UserError, match="format 2"):
        Diora.load(tmp_path / "new")
