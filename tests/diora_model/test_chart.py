import gc
import json
import weakref
from dataclasses import replace
from functools import partial

import pytest
import torch

from baselines.errors import UserError
from diora_model import MAX_WORDS, Architecture, Diora, architecture
from diora_model.chart import composing, stages
from diora_model.inference import NEGLIGIBLE_SHARE
from diora_model.layout import cell_spans
from tests.diora_model.naive import NaiveChart, all_spans

BASE = Architecture(size=10, sharpness=3.0, initialisation="scaled")
VARIANTS = [
    {},
    {"shared": False},
    {"hard_chart": True, "codes": 3},
    {"initialisation": "normal", "sharpness": 1.0},
    {"word_norm": 2.0, "layers": 3},
    {"layers": 5, "shared": False, "codes": 4},
    {"codes": 4, "code_projection": False},
    *({"codes": 4, "code_activation": name} for name in architecture.ACTIVATIONS),
]


def build(**changes):
    torch.manual_seed(0)
    model = Diora(7, replace(BASE, **changes)).double()
    model.centre.normal_()
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    return model


def assert_matches_naive(model, lengths, with_prior=False):
    """Every cell and score, in training and at inference, and the gradient of a random function of them."""
    vectors = torch.randn(len(lengths), max(lengths), 7, dtype=torch.float64, requires_grad=True)
    prior = with_prior * torch.randn(len(lengths), max(lengths) + 1, max(lengths) + 1, dtype=torch.float64)
    starts, ends = cell_spans(max(lengths))
    fill = partial(model, vectors, lengths, prior=prior[:, starts, ends].T if with_prior else None)
    charts, fast, slow = [fill(), torch.no_grad()(fill)()], [[], []], []
    for row, length in enumerate(lengths):
        naive = NaiveChart(model, vectors[row, :length], lambda *span, own=prior[row]: own[span])
        for span in all_spans(length):
            for chart, found in zip(charts, fast, strict=True):
                found += [
                    chart.inside(*span)[row],
                    chart.inside_score(*span)[row, None],
                    chart.outside(*span)[row],
                ]
            slow += [naive.inside(*span)[0], naive.inside(*span)[1][None], naive.outside(*span)[0]]
    fast, inferred, slow = map(torch.cat, (*fast, slow))
    torch.testing.assert_close([fast, inferred], [slow, slow])
    inputs, direction = [vectors, *model.parameters()], torch.randn_like(fast)
    ours, theirs = (torch.autograd.grad(y, inputs, direction, materialize_grads=True) for y in (fast, slow))
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("changes", VARIANTS, ids=str)
def test_cells_and_gradients_match_the_plain_recursion(changes):
    assert_matches_naive(build(**changes), [5, 5])


@pytest.mark.parametrize("lengths", [[1], [2, 2], [3, 6, 1, 5, 2]], ids=str)
@pytest.mark.parametrize("shared", [True, False])
def test_short_and_padded_batches(lengths, shared):
    assert_matches_naive(build(shared=shared, codes=3), lengths)


def test_a_prior_on_spans_enters_both_passes():
    assert_matches_naive(build(), [6, 4], with_prior=True)


@pytest.mark.parametrize("activation", ["identity", "tanh"])
@pytest.mark.parametrize("lengths", [[4, 4], [4, 1, 3]], ids=str)
def test_cells_before_the_codebook(activation, lengths):
    model, vectors = build(codes=4, code_activation=activation), torch.randn(len(lengths), 4, 7).double()
    with torch.no_grad():
        found = model(vectors, lengths).vectors(list(map(all_spans, lengths)), before_codebook=True)
        charts = [NaiveChart(model, own[:length]) for own, length in zip(vectors, lengths, strict=True)]
        cells = [side(*s) for c in charts for s in all_spans(c.length) for side in (c.inside, c.outside)]
    torch.testing.assert_close(found.flatten(0, 1), torch.stack([cell.uncoded for cell in cells]))


def test_levels_cut_into_blocks(monkeypatch):
    monkeypatch.setattr(composing, "CPU_BLOCK_BYTES", 700)
    monkeypatch.setattr(composing, "FEWEST_BLOCK_ROWS", 1)
    assert_matches_naive(build(), [7, 6])


def test_a_batch_in_which_every_sentence_is_padded():
    model, vectors = build(), torch.randn(2, 6, 7, dtype=torch.float64)
    with torch.no_grad():
        found = [model(x, [4, 3]).vectors([all_spans(4), all_spans(3)]) for x in (vectors, vectors[:, :4])]
    torch.testing.assert_close(*found)


def test_float32_inference_follows_float64_at_a_size_that_takes_the_fast_products():
    model, vectors = Diora(7, replace(BASE, size=128, codes=70)), torch.randn(25, 9, 7)
    lengths = [9, 8, 8, 7, 2] * 5
    spans = list(map(all_spans, lengths))
    with torch.no_grad():
        found = model(vectors, lengths).vectors(spans)
    exact = model.double()(vectors.double(), lengths).vectors(spans)
    torch.testing.assert_close(found, exact.float())


@pytest.mark.parametrize(
    "changes", [{}, {"shared": False, "codes": 4}, {"codes": 4, "code_activation": "tanh"}], ids=str
)
def test_a_rough_chart_is_within_two_thousandths(changes):
    model = Diora(7, replace(BASE, size=64, sharpness=8.0, **changes))
    vectors, lengths = torch.randn(3, 9, 7, generator=torch.Generator().manual_seed(0)), [9, 8, 4]
    spans = list(map(all_spans, lengths))
    with torch.no_grad():
        rough = model(vectors, lengths, negligible=NEGLIGIBLE_SHARE).vectors(spans)
    assert rough.dtype == torch.float32
    assert (rough - model(vectors, lengths).vectors(spans)).norm(dim=2).max() < 0.002


def test_gradients_without_the_outside_pass():
    model, vectors = build(shared=False), torch.randn(1, 4, 7, dtype=torch.float64)
    outputs = model(vectors, outside=False).inside(0, 4), NaiveChart(model, vectors[0]).inside(0, 4)[0]
    weights = list(model.parameters())
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sum(), weights, materialize_grads=True) for y in outputs)
    )


def test_float32_and_bfloat16_follow_float64_at_a_size_that_takes_the_fast_products():
    model = Diora(7, replace(BASE, size=128, codes=70))
    vectors, negatives = torch.randn(24, 8, 7), torch.randn(5, 7)

    def gradient(dtype):
        model.to(stages.precise(dtype))
        loss = model.loss(vectors.to(dtype), negatives.to(dtype))
        return torch.cat([g.flatten() for g in torch.autograd.grad(loss, list(model.parameters()))]).double()

    exact = gradient(torch.float64)
    assert (gradient(torch.float32) - exact).norm() < 1e-3 * exact.norm()
    assert (gradient(torch.bfloat16) - exact).norm() < 0.15 * exact.norm()


def test_an_identity_projection_makes_the_codebook_one_matrix():
    codes, x = torch.randn(4, 10), torch.randn(3, 10)
    expected = x @ (codes.T @ codes + torch.eye(10))
    torch.testing.assert_close(stages.Codes(codes, codes, "identity").forward(x), expected)

    fixed, learned = build(codes=4, code_projection=False), build(codes=4)
    learned.load_state_dict(fixed.state_dict() | {"codebook.projection": torch.eye(10)})
    vectors = torch.randn(2, 4, 7, dtype=torch.float64)
    torch.testing.assert_close(fixed(vectors).outside_cells, learned(vectors).outside_cells)


@pytest.mark.parametrize("name", ["shared", "unshared"])
def test_the_original_implementations_numbers(shared, name):
    model = Diora.load(shared / "diora-reference" / f"{name}.pt")
    assert model.architecture.shared == (name == "shared")
    for case in json.loads((shared / "diora-reference" / f"{name}.json").read_text()):
        vectors = torch.tensor(case["word_vectors"])
        chart = model(vectors)
        for key in ("inside", "outside", "inside_score"):
            ours = torch.stack([getattr(chart, key)(*span) for span in case["spans"]], 1)
            torch.testing.assert_close(ours, torch.tensor(case[key]), atol=1e-4, rtol=0)
        assert chart.trees() == [list(map(tuple, tree)) for tree in case["trees"]]
        loss = model.loss(vectors, torch.tensor(case["negative_vectors"]))
        gradients = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
        assert loss.item() == pytest.approx(case["loss"], abs=1e-4)
        assert torch.cat([g.flatten() for g in gradients]).norm() == pytest.approx(
            case["gradient_norm"], abs=1e-4
        )


def test_a_dropped_chart_is_freed_without_the_cycle_collector():
    gc.disable()
    try:
        chart = build()(torch.randn(1, 4, 7, dtype=torch.float64))
        tape = weakref.ref(chart.inside_cells.grad_fn.passes)
        del chart
        assert tape() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("shape", "lengths", "message"),
    [
        ((4, 7), None, "must be .batch, words, 7."),
        ((1, 4, 8), None, "must be .batch, words, 7."),
        ((1, 0, 7), None, "must be .batch, words, 7."),
        ((1, MAX_WORDS + 1, 7), None, f"at most {MAX_WORDS}"),
        ((2, 4, 7), [4, 5], "from 1 to 4"),
    ],
)
def test_bad_input_is_refused(shape, lengths, message):
    with pytest.raises(UserError, match=message):
        Diora(7, BASE)(torch.zeros(shape), lengths)


@pytest.mark.parametrize("span", [(2, 2), (-1, 2), (0, 5)])
def test_a_span_outside_the_sentence_is_refused(span):
    with pytest.raises(UserError, match="does not fit 4 words"):
        Diora(7, BASE)(torch.ones(1, 4, 7)).inside(*span)
