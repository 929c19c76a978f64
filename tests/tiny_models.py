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
