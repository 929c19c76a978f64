"""The taggers that `fit --find` is held against: BERT fine-tuned on BIO tags, and spaCy's NER.

Each takes training sentences as (words, spans), and returns a function from lists of words to their spans.
This file imports nothing of the project, so that spaCy can have an environment of its own. As a script it
reads a job as JSON from standard input, and prints the predictions and the CPU seconds.
"""

import json
import random
import sys
import time

BERT, EPOCHS, BATCH, RATE = "google-bert/bert-base-cased", 10, 8, 1e-4
SPACY_EPOCHS = 30


def bio_tags(words, spans):
    tags = ["O"] * len(words)
    for start, end, label in spans:
        tags[start:end] = [f"B-{label}", *[f"I-{label}"] * (end - start - 1)]
    return tags


def fine_tuned_bert(train):
    import torch
    from seqeval.metrics.sequence_labeling import get_entities
    from transformers import AutoModelForTokenClassification, AutoTokenizer, get_linear_schedule_with_warmup

    torch.manual_seed(0)
    tags = [bio_tags(*sentence) for sentence in train]
    names = sorted({tag for row in tags for tag in row})
    tokenizer = AutoTokenizer.from_pretrained(BERT)
    model = AutoModelForTokenClassification.from_pretrained(BERT, num_labels=len(names)).train()

    def encoded(sentences):
        """A batch padded to its longest sentence, and the first piece of each word."""
        batch = tokenizer(sentences, is_split_into_words=True, padding=True, return_tensors="pt")
        owners = map(batch.word_ids, range(len(sentences)))
        return batch, [
            [ids.index(n) for n in range(len(s))] for ids, s in zip(owners, sentences, strict=True)
        ]

    steps = EPOCHS * -(-len(train) // BATCH)
    optimiser = torch.optim.AdamW(model.parameters(), RATE, fused=True)
    schedule = get_linear_schedule_with_warmup(optimiser, steps // 10, steps)
    lengths = [len(tokenizer(words, is_split_into_words=True).input_ids) for words, _ in train]
    for _ in range(EPOCHS):
        # Sentences of about one length share a batch, so that little time goes to padding.
        order = sorted(range(len(train)), key=lambda n: lengths[n] * random.uniform(0.9, 1.1))
        batches = [order[start : start + BATCH] for start in range(0, len(order), BATCH)]
        for numbers in random.sample(batches, len(batches)):
            batch, firsts = encoded([train[n][0] for n in numbers])
            labels = torch.full_like(batch.input_ids, -100)
            for row, n in enumerate(numbers):
                labels[row, firsts[row]] = torch.tensor(list(map(names.index, tags[n])))
            model(**batch, labels=labels).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
            schedule.step()
            optimiser.zero_grad()
    model.eval()

    @torch.inference_mode()
    def tag(sentences):
        order, found = sorted(range(len(sentences)), key=lambda n: len(sentences[n])), {}
        for start in range(0, len(order), 16):
            batch, firsts = encoded([sentences[n] for n in order[start : start + 16]])
            for n, best, pieces in zip(order[start:], model(**batch).logits.argmax(2), firsts, strict=False):
                found[n] = [(i, j + 1, name) for name, i, j in get_entities([names[k] for k in best[pieces]])]
        return [found[n] for n in range(len(sentences))]

    return tag


def spacy_ner(train, vectors):
    """The NER of `spacy init config --optimize accuracy`, on the word vectors of the pipeline `vectors`."""
    import spacy
    from spacy.cli.init_config import init_config
    from spacy.tokens import Doc
    from spacy.training import Example

    spacy.util.fix_random_seed(0)
    config = init_config(lang="en", pipeline=["ner"], optimize="accuracy")
    config["paths"]["vectors"] = vectors
    nlp = spacy.util.load_model_from_config(config, auto_fill=True)
    examples = [
        Example(Doc(nlp.vocab, words), Doc(nlp.vocab, words, ents=bio_tags(words, spans)))
        for words, spans in train
    ]
    optimiser = nlp.initialize(lambda: examples)
    for _ in range(SPACY_EPOCHS):
        for batch in spacy.util.minibatch(random.sample(examples, len(examples)), BATCH):
            nlp.update(batch, drop=0.1, sgd=optimiser)

    def tag(sentences):
        documents = nlp.pipe(Doc(nlp.vocab, words) for words in sentences)
        return [[(span.start, span.end, span.label_) for span in document.ents] for document in documents]

    return tag


if __name__ == "__main__":
    job = json.load(sys.stdin)
    random.seed(0)
    began = time.process_time()
    train = job["train"]
    tagger = spacy_ner(train, job["vectors"]) if job["peer"] == "spacy" else fine_tuned_bert(train)
    fitted = time.process_time()
    predicted = tagger(job["test"])
    json.dump(
        {"predicted": predicted, "fit": fitted - began, "tag": time.process_time() - fitted}, sys.stdout
    )
