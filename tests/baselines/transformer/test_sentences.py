"""A sentence-transformers model gives the vectors of that library, which is the reference here."""

import json
import shutil

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import (
    Dense,
    LayerNorm,
    Normalize,
    Pooling,
    Transformer,
)

from baselines import load
from baselines.errors import Inapplicable, UserError
from baselines.runtime.downloads import PINNED
from baselines.runtime.settings import PROMPTED
from probing import PhraseVectorizer, load_encoder
from probing.embedding import DEFAULT
from tests.baselines import tiny

TEXTS = [
    *tiny.TEXTS,
    "a [SEP] b </s>",
    "two  spaces\nand a line",
    "this is far too long for it, " * 9 + "and ends",
]
PROMPT = {"prompts": {"query": "a query: "}, "default_prompt_name": "query"}


def write(folder, base, mode="mean", steps=list, limit=None, include_prompt=True, **settings):
    torch.manual_seed(0)
    modules = [Transformer(str(base), max_seq_length=limit), Pooling(16, mode, include_prompt), *steps()]
    SentenceTransformer(modules=modules, device="cpu", **settings).save(str(folder), create_model_card=False)
    return folder


def check(folder, **options):
    expected = SentenceTransformer(str(folder), device="cpu").encode(TEXTS)
    np.testing.assert_allclose(load_encoder(model=folder, **options).embed(TEXTS), expected, atol=2e-5)
    return expected


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_e5_gets_the_prefix_of_its_card_unless_a_classifier_was_fitted_without():
    name, texts = "intfloat/e5-small-v2", ["St. Mary's Hospital", "heart attack"]
    library, ours, former = (
        SentenceTransformer(name, device="cpu"),
        *(load_encoder(model=name, reading=reading) for reading in (PROMPTED, "typed")),
    )
    np.testing.assert_allclose(ours.embed(texts), library.encode(texts, prompt="query: "), atol=2e-5)
    np.testing.assert_allclose(former.embed(texts), library.encode(texts), atol=2e-5)
    # Saved classifiers hold this one.
    assert ours.fingerprint != former.fingerprint == "dac53661ce76f4eb6228"


def two_dense():
    return [Dense(16, 16, use_residual=True), Dense(16, 5, False, torch.nn.Identity()), Normalize()]


@pytest.mark.parametrize(
    "definition",
    [
        {},
        {"mode": "cls", "steps": lambda: [Normalize()]},
        {"mode": "lasttoken"},
        {"mode": ("weightedmean", "max", "mean_sqrt_len_tokens")},
        {"mode": "cls", "steps": lambda: [Dense(16, 7), LayerNorm(7)]},
        {"steps": two_dense, "truncate_dim": 3},
        {"limit": 9},
        PROMPT,
        {"include_prompt": False, "mode": ("mean", "weightedmean"), **PROMPT},
    ],
)
def test_the_default_vector_is_the_librarys(definition, tiny_bert, tmp_path):
    check(write(tmp_path, tiny_bert, **definition))


@pytest.mark.parametrize(("kind", "mode"), [("gpt2", "lasttoken"), ("roberta", "mean")])
def test_a_byte_level_model_gets_no_space_and_no_start_token(kind, mode, tmp_path):
    tokenizer = tiny.byte_level_tokenizer(kind)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    folder = write(tmp_path / "model", tiny.write_model(tmp_path / "base", kind, tokenizer), mode, limit=40)
    expected = check(folder)
    if kind == "gpt2":
        found = load_encoder(model=folder, pool="eos").embed(tiny.TEXTS)
        np.testing.assert_allclose(found, expected[: len(found)], atol=2e-5)


def test_the_oldest_layout(tmp_path):
    base = tiny.write_model(tmp_path / "base", "roberta", tiny.byte_level_tokenizer("roberta"))
    folder = tmp_path / "model"
    shutil.copytree(base, folder / "0_Transformer")
    paths, package = ("0_Transformer", "1_Pooling", "2_Dense"), "sentence_transformers.models"
    files = {
        "config.json": {"__version__": "0.3.0"},
        "modules.json": [{"name": p, "path": p, "type": f"{package}.{p[2:]}"} for p in paths],
        "0_Transformer/sentence_bert_config.json": {"max_seq_length": 12, "do_lower_case": True},
        "1_Pooling/config.json": {
            "word_embedding_dimension": 16, "pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True,
        },
    }  # fmt: skip
    for name in ("1_Pooling", "2_Dense"):
        (folder / name).mkdir()
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    Dense(32, 4).save(str(folder / "2_Dense"), safe_serialization=False)
    check(folder)
    (folder / "config.json").unlink()
    check(folder)


def test_sentence_is_that_vector_and_phrase_that_of_the_span_alone(tiny_bert, tmp_path):
    folder = write(tmp_path, tiny_bert, "cls", two_dense, **PROMPT)
    library, text = SentenceTransformer(str(folder), device="cpu"), "We don't know, Ada."
    check(folder, pool="sentence")
    spans = [[(3, 13), (15, 18)]]
    found = load_encoder(model=folder).embed([text], spans)
    np.testing.assert_allclose(found, library.encode(["don't know", "Ada"]), atol=2e-5)
    found = load_encoder(model=folder, pool="sentence").embed([text], spans)
    np.testing.assert_allclose(found, library.encode([text, text]), atol=2e-5)
    found = load("bert", subwords="pieces", pool="sentence", layer="last", model=folder)
    found = found.encode([[], ["the", "cat"]], [[], [(0, 1)]])
    np.testing.assert_allclose(found, library.encode(["the cat"]), atol=2e-5)


def test_the_revision_covers_every_step(tiny_bert, tmp_path):
    folder, seen = write(tmp_path, tiny_bert, steps=lambda: [Dense(16, 4)]), set()
    for change in (
        lambda: None,
        lambda: edit(folder / "1_Pooling/config.json", pooling_mode="cls"),
        lambda: Dense(16, 4).save(str(folder / "2_Dense")),
        lambda: edit(folder / "config_sentence_transformers.json", **PROMPT),
    ):
        change()
        encoder = load_encoder(model=folder)
        seen |= {encoder.about["revision"], encoder.fingerprint}
    assert len(seen) == 8


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("1_Pooling/config.json", {"pooling_mode": "median"}, "median"),
        ("2_Dense/config.json", {"activation_function": "mine.Swish"}, "mine.Swish"),
        ("sentence_bert_config.json", {"modality_config": {"message": {}}}, "chat template"),
    ],
)
def test_what_is_not_implemented_is_refused(name, changes, cause, tiny_bert, tmp_path):
    edit(write(tmp_path, tiny_bert, steps=lambda: [Dense(16, 4)]) / name, **changes)
    with pytest.raises(Inapplicable, match=cause):
        load_encoder(model=tmp_path)
    assert load_encoder(model=tmp_path, pool="avg").embed(["a"]).shape == (1, 16)


def test_a_missing_step_is_named(tiny_bert, tmp_path):
    shutil.rmtree(write(tmp_path, tiny_bert) / "1_Pooling")
    with pytest.raises(UserError, match="1_Pooling/config.json"):
        load_encoder(model=tmp_path)


def test_minilm_has_one_vector_under_every_name():
    commit, texts = PINNED[DEFAULT.model], [*TEXTS, "word " * 300]
    expected = SentenceTransformer(DEFAULT.model, revision=commit, device="cpu").encode(texts)
    folder = hf_hub_download(DEFAULT.model, "config.json", revision=commit).removesuffix("config.json")
    for model in (None, f"{DEFAULT.model}@{commit}", folder):
        np.testing.assert_allclose(PhraseVectorizer(model=model).transform(texts), expected, atol=1e-5)
