"""Span vectors the slow, obvious way: a sentence at a time, a span at a time."""

import torch


def hidden_states(model, tokenizer, words):
    encoded = tokenizer(words, is_split_into_words=True, return_tensors="pt")
    with torch.no_grad():
        states = model(input_ids=encoded["input_ids"], output_hidden_states=True).hidden_states
    return [layer[0] for layer in states], encoded.word_ids()


def pooled(vectors, pool, cls=None, eos=None):
    first, last = vectors[0], vectors[-1]
    parts = {
        "max": [vectors.max(0).values],
        "avg": [vectors.mean(0)],
        "heuristic": [first, last, first * last, first - last],
        "cls": [cls],
        "eos": [eos],
    }
    return torch.cat([vector for name in pool.split("+") for vector in parts[name]])


def span_vector(states, word_ids, span, subwords, pool, layers):
    out = []
    for layer in layers:
        rows = states[layer]
        words = [rows[[n for n, own in enumerate(word_ids) if own == word]] for word in range(*span)]
        inside = torch.stack([word.mean(0) for word in words]) if subwords == "mean" else torch.cat(words)
        out.append(pooled(inside, pool, rows[0], rows[-1]))
    return torch.cat(out)


def all_spans(words):
    return [(i, j) for i in range(len(words)) for j in range(i + 1, len(words) + 1)]
