"""Only the layers that are needed are computed and kept."""

import weakref

import h5py
import pytest
import torch
from transformers import AutoConfig, AutoModel

from baselines.elmo import find_elmo
from baselines.elmo.model import ElmoBackbone
from baselines.runtime.devices import linear
from baselines.runtime.files import tensor_names
from baselines.runtime.settings import Runtime
from baselines.transformer.backbone import Stack, TransformerBackbone
from baselines.transformer.hub import Pretrained
from tests.baselines.elmo.tiny import write_random_elmo
from tests.tiny_models import TINY

SENTENCES = [["The", "cat", "was", "sleeping", "."], ["Go"]]
TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "vocab_size": 30}


@pytest.fixture
def backbone(tiny_bert, tmp_path):
    return lambda store: TransformerBackbone(Pretrained(tiny_bert, Runtime(cache_dir=tmp_path)), store=store)


@pytest.fixture
def passes(monkeypatch):
    """The layers that each pass over a text computed."""
    seen, compute = [], TransformerBackbone.compute
    monkeypatch.setattr(TransformerBackbone, "compute", lambda *args: seen.append(args[2]) or compute(*args))
    return seen


@pytest.mark.parametrize(
    ("kind", "stops"),
    [
        ("bert", True),
        ("gpt2", True),
        ("llama", True),
        ("modernbert", True),
        ("albert", False),
    ],
)
def test_a_pass_stops_at_the_highest_layer_with_the_same_states(kind, stops):
    model = AutoModel.from_config(AutoConfig.for_model(kind, **TINY, **TOKENS)).eval().requires_grad_(False)
    ids, mask = torch.arange(3, 13).view(2, 5), torch.tensor([[1] * 5, [1, 1, 1, 0, 0]])
    expected = model(input_ids=ids, attention_mask=mask, output_hidden_states=True).hidden_states
    stack, calls = Stack(model, 6, torch.device("cpu")), []
    near = {"rtol": 0, "atol": 1e-5 if kind == "gpt2" else 0}  # Transposing its weights reorders sums.
    for top in range(7):
        torch.testing.assert_close(stack.layers(ids, mask, top), list(expected[: top + 1]), **near)
    model.register_forward_hook(lambda *args: calls.append(1))
    stack.layers(ids, mask, 5)
    assert bool(calls) != stops


def test_one_short_text_takes_one_pass():
    model = AutoModel.from_config(AutoConfig.for_model("bert", **TINY, **TOKENS)).eval().requires_grad_(False)
    stack, ids, passes = Stack(model, 6, torch.device("cpu")), torch.arange(3, 13)[None], []
    model.register_forward_pre_hook(lambda *args: passes.append(1))
    first = stack.layers(ids, torch.ones_like(ids), 3)
    assert len(passes) == 1
    torch.testing.assert_close(first, stack.layers(ids, torch.ones_like(ids), 3), rtol=0, atol=0)


@pytest.mark.parametrize(("kind", "products"), [("bert", 6), ("gpt2", 4)])
def test_every_product_of_a_block_takes_the_fast_route(kind, products, monkeypatch):
    model = AutoModel.from_config(AutoConfig.for_model(kind, **TINY, **TOKENS)).eval().requires_grad_(False)
    stack, ids, calls = Stack(model, 6, torch.device("cpu")), torch.arange(3, 13).view(2, 5), []
    monkeypatch.setattr(
        "baselines.transformer.backbone.linear", lambda *args: calls.append(1) or linear(*args)
    )
    stack.layers(ids, torch.ones_like(ids), 6)
    assert len(calls) // 6 == products


@pytest.mark.parametrize("store", [False, True])
def test_a_later_request_adds_its_layers(backbone, passes, store):
    model, everything = backbone(store), backbone(False).compute(SENTENCES, range(7))
    model.expect([0, 3])
    model.fill(SENTENCES)
    for layer in (3, 0, 5, 3, 0):
        found = model.states(SENTENCES, layer).layers[layer]
        expected = everything.layers[layer]
        assert torch.equal(found, expected.half().float() if store else expected)
    assert passes[1:] == [[0, 3], [5]]


@pytest.mark.parametrize("seed", [None, 1])
def test_a_model_that_was_unloaded_gives_the_same_states(tiny_bert, seed, monkeypatch):
    loaded, load_model = weakref.WeakSet(), Pretrained.load_model
    monkeypatch.setattr(Pretrained, "load_model", lambda *args: loaded.add(new := load_model(*args)) or new)
    model = TransformerBackbone(Pretrained(tiny_bert, Runtime()), seed)
    before = model.compute(SENTENCES)
    assert len(loaded) == 1
    model.unload()
    assert not loaded
    torch.testing.assert_close(model.compute(SENTENCES).layers, before.layers, rtol=0, atol=0)


def test_the_disk_needed_follows_the_text_and_the_layers(backbone):
    model = backbone(True)
    model.expect([2])
    both, second = model.disk_needed(SENTENCES), model.disk_needed(SENTENCES[1:])
    assert both == 2 * model.compute(SENTENCES).layers[2].numel() and second < both
    model.expect([1])
    assert model.disk_needed(SENTENCES) == 2 * both


def test_the_cache_holds_the_expected_layers(backbone, passes, tmp_path):
    first, later = backbone(True), backbone(True)
    first.expect([2])
    one_layer = first.disk_needed(SENTENCES)
    first.fill(SENTENCES)
    later.expect([1, 2, 4])
    assert (first.disk_needed(SENTENCES), later.disk_needed(SENTENCES)) == (0, 2 * one_layer)
    later.fill(SENTENCES)
    (path,) = tmp_path.glob("states/*/*.safetensors")
    assert tensor_names(path) == {"1", "2", "4", "words", "ends"} and passes == [[2], [1, 4]]
    assert later.path(SENTENCES) == path


def test_elmo_stops_too(tmp_path):
    elmo = ElmoBackbone(find_elmo(write_random_elmo(tmp_path), Runtime()), True, Runtime())
    whole = elmo.compute(SENTENCES).layers
    for layer in range(3):
        torch.testing.assert_close(elmo.compute(SENTENCES, [layer]).layers, {layer: whole[layer]})


def test_parameters_are_counted(backbone, tiny_bert, tmp_path):
    assert backbone(False).parameters == AutoModel.from_pretrained(tiny_bert).num_parameters()
    files, sizes = find_elmo(write_random_elmo(tmp_path), Runtime()), {}
    with h5py.File(files.weights) as file:
        file.visititems(lambda name, array: sizes.update({name: getattr(array, "size", 0)}))
    whole, cnn = (ElmoBackbone(files, contextual, Runtime()).parameters for contextual in (True, False))
    assert whole == sum(sizes.values())
    assert cnn == sum(size for name, size in sizes.items() if "RNN" not in name)
