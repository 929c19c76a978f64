import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from baselines import load

WORDS = ["The", "cat", "was", "sleeping", "."]
SPANS = [(0, 1), (1, 4), (0, 5)]
BY_DEFINITION = {
    "first": lambda h: h[0],
    "last": lambda h: h[-1],
    "endpoint": lambda h: torch.cat([h[0], h[-1]]),
    "diff-sum": lambda h: torch.cat([h[-1] - h[0], h[-1] + h[0]]),
    "coherent": lambda h: torch.cat([h[0, :4], h[-1, 4:8], (h[0, 8:12] @ h[-1, 12:])[None]]),
}


@pytest.mark.parametrize("pool", BY_DEFINITION)
def test_extra_poolings_follow_their_definitions(pool, tiny_bert):
    variant = {"subwords": "mean", "layer": "50%", "model": tiny_bert}
    words = load("bert", pool="avg", **variant).encode([WORDS], [[(i, i + 1) for i in range(5)]])
    encoder = load("bert", pool=pool, **variant)
    expected = torch.stack([BY_DEFINITION[pool](words[i:j]) for i, j in SPANS])
    assert encoder.dim == expected.shape[1]
    torch.testing.assert_close(encoder.encode([WORDS], [SPANS]), expected)


@pytest.mark.parametrize(("layer", "number"), [("last", 6), ("34%", 3), (0, 0)])
def test_the_sentence_pooling_is_the_mean_of_all_pieces(layer, number, tiny_bert):
    inputs = AutoTokenizer.from_pretrained(tiny_bert)(" ".join(WORDS), return_tensors="pt")
    states = AutoModel.from_pretrained(tiny_bert)(**inputs, output_hidden_states=True).hidden_states
    encoder = load("bert", subwords="pieces", pool="sentence", layer=layer, model=tiny_bert)
    found = encoder.encode([["Before"], WORDS], [[], [(1, 2)]])
    torch.testing.assert_close(found, states[number].mean(1).detach(), atol=1e-5, rtol=1e-4)


def test_the_controls_know_only_what_they_should(tiny_bert):
    sentences, spans = [WORDS, ["A", "cat", "ran"]], [[(1, 4), (1, 3)], [(1, 3)]]
    assert len(load("first-word", model=tiny_bert).encode(sentences, spans).unique(dim=0)) == 1
    noise = load("random").encode(sentences, spans)
    assert (torch.corrcoef(noise) - torch.eye(3)).abs().max() < 0.3
    assert torch.equal(load("random").encode(sentences[:1], [[(1, 3)]])[0], noise[1])
    assert not torch.equal(load("random", seed=1).encode(sentences, spans), noise)
