"""Random models, and encoders of a user's own, small enough for a whole sweep in seconds."""

import os
import signal
import string
import zlib

import torch

from baselines import PhraseEncoder

TINY = {
    "hidden_size": 16,
    "initializer_range": 0.2,
    "intermediate_size": 32,
    "max_position_embeddings": 32,
    "num_attention_heads": 2,
    "num_hidden_layers": 6,
}
_TWO_LAYERS = TINY | {"num_hidden_layers": 2, "max_position_embeddings": 64}


def write_random_bert(folder, seed=0, sizes=TINY):
    from transformers import BertConfig, BertModel, BertTokenizer

    letters = string.ascii_lowercase + string.digits
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *string.punctuation]
    pieces += [f"##{letter}" for letter in letters] + [
        "the",
        "of",
        "to",
        "in",
        "and",
        "was",
        "is",
        "that",
        "##ed",
        "##ing",
        "##er",
    ]
    BertTokenizer(vocab={piece: number for number, piece in enumerate(pieces)}).save_pretrained(folder)
    config = BertConfig(vocab_size=len(pieces), **sizes)
    torch.manual_seed(seed)
    BertModel(config).save_pretrained(folder)
    return folder


def write_phrase_tokenizer(folder):
    """BPE over characters that has one piece for ` of it` and one for `t w`, which both span two words."""
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    merges = [(" ", "o"), (" o", "f"), (" ", "i"), (" i", "t"), (" of", " it"), ("t", " "), ("t ", "w")]
    pieces = ["<unk>", *string.printable, *map("".join, merges)]
    model = models.BPE({piece: number for number, piece in enumerate(pieces)}, merges, unk_token="<unk>")
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(model), unk_token="<unk>")
    tokenizer.save_pretrained(folder)
    return tokenizer


def write_random_phrase_llama(folder):
    from transformers import LlamaConfig

    return _write(folder, LlamaConfig(vocab_size=len(write_phrase_tokenizer(folder)), **_TWO_LAYERS))


def write_random_gemma3(folder):
    """A multimodal model, whose text model has a configuration of its own inside the whole's."""
    from transformers import Gemma3Config

    text = {"vocab_size": len(write_phrase_tokenizer(folder)), "head_dim": 8, "num_key_value_heads": 1}
    vision = _TWO_LAYERS | {"hidden_size": 8, "num_hidden_layers": 1, "image_size": 8, "patch_size": 4}
    config = Gemma3Config(text_config=_TWO_LAYERS | text, vision_config=vision, mm_tokens_per_image=4)
    return _write(folder, config)


def write_random_deberta_v3(folder):
    """As on the hub, the tokenizer is only a SentencePiece file, which transformers must convert."""
    from sentencepiece import SentencePieceTrainer
    from transformers import DebertaV2Config

    with (folder / "spm.model").open("wb") as file:
        SentencePieceTrainer.train(
            sentence_iterator=iter(["The cat was sleeping .", "( 1/2 of it is the end )", "Go to a cat"]),
            model_writer=file, vocab_size=40, hard_vocab_limit=False, minloglevel=2, num_threads=1,
            pad_id=0, bos_id=1, eos_id=2, unk_id=3,
            pad_piece="[PAD]", bos_piece="[CLS]", eos_piece="[SEP]", unk_piece="[UNK]",
        )  # fmt: skip
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": false, "vocab_type": "spm"}')
    relative = {"relative_attention": True, "position_biased_input": False, "pos_att_type": ["p2c", "c2p"]}
    return _write(folder, DebertaV2Config(vocab_size=48, **relative, **_TWO_LAYERS))


def _write(folder, config):
    from transformers import AutoModel

    torch.manual_seed(0)
    AutoModel.from_config(config).save_pretrained(folder)
    return folder


class Edges(PhraseEncoder):
    """Random vectors of a span's first and last word."""

    dim = 24

    def encode(self, sentences, spans):
        pairs = zip(sentences, spans, strict=True)
        return torch.stack([torch.cat([_word(w[i]), _word(w[j - 1])]) for w, own in pairs for i, j in own])


class Narrow(Edges):
    def encode(self, sentences, spans):
        return super().encode(sentences, spans)[:, 1:]


class NanOnLongSpans(Edges):
    fingerprint = "1"

    def encode(self, sentences, spans):
        long = torch.tensor([j - i > 9 for own in spans for i, j in own])
        return super().encode(sentences, spans).masked_fill(long[:, None], torch.nan)


class Raises(Edges):
    def encode(self, sentences, spans):
        raise KeyError("no such word")


class Signalled(Edges):
    """Sends its own process the signal that $SIGNAL names, on meeting the second split."""

    fingerprint = "1"
    calls = 0

    def encode(self, sentences, spans):
        self.calls += len(sentences) > 20
        if self.calls == 2 and (name := os.environ.get("SIGNAL")):
            os.kill(os.getpid(), getattr(signal, name))
        return super().encode(sentences, spans)


def _word(word):
    return torch.randn(12, generator=torch.Generator().manual_seed(zlib.crc32(word.lower().encode())))
