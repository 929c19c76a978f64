"""Relations, coreference, jiant's pairs, similarity, and the suite's corpora."""

import hashlib
import http.server
import json
import threading
from collections import Counter
from dataclasses import replace
from functools import partial

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from baselines.errors import Unavailable, UserError
from baselines.runtime.settings import Runtime
from probing.cache import files_of
from probing.corpora import load_dataset, suite
from probing.corpora.loading import load_corpus, read_sentences


def conllu(*rows):
    return (
        "".join(f"{n}\t{word}\t_\tX\t_\t_\t{head}\t{label}\t_\t_\n" for n, word, head, label in rows) + "\n"
    )


LEFT = "# text = Ada left last week\n" + conllu(
    (1, "Ada", 2, "nsubj"),
    (2, "left", 0, "root"),
    ("3-4", "lastweek", "_", "_"),
    (3, "last", 4, "amod"),
    ("3.1", "gone", "_", "_"),
    (4, "week", 2, "obl:tmod"),
)
MENTIONS = """#begin document (a); part 0
a 0 0 Ann _ _ _ (1)
a 0 1 fed _ _ _ -
a 0 2 her _ _ _ (2|(1)
a 0 3 cat _ _ _ 2)

#end document
"""
SCORES = "phrase1,phrase2,score\n" + "".join(f"{w} b,x{n},0.{n}\n" for w in "gfedcba" for n in (1, 2))


def test_conllu_gives_a_governor_and_its_dependent_phrase(write):
    corpus = load_corpus(path := write(LEFT))
    [sentence] = corpus.sentences
    assert (corpus.task, sentence.words) == ("relations", ("Ada", "left", "last", "week"))
    assert sentence.pairs == (((1, 2), (2, 4), "obl"),)
    assert list(read_sentences([path])) == [list(sentence.words)]


@settings(derandomize=True, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck))
@given(st.permutations(range(1, 8)), st.randoms())
def test_relations_agree_with_a_recursive_reading(write, order, random):
    heads = {word: random.choice(order[:rank] or [0]) for rank, word in enumerate(order)}

    def below(word):
        return {word}.union(*(below(child) for child in heads if heads[child] == word))

    expected = [
        ((heads[word] - 1, heads[word]), (min(below(word)) - 1, max(below(word))), "dep")
        for word in sorted(heads)
        if heads[word]
        and len(below(word)) > 1
        and below(word) == set(range(min(below(word)), max(below(word)) + 1))
    ]
    text = conllu(*((word, "w", heads[word], "dep") for word in sorted(heads))) + LEFT
    assert list(load_corpus(write(text)).sentences[0].pairs) == expected


def test_coreference_is_the_default_only_without_a_parse(write):
    pairs = (((0, 1), (2, 3), "same"), ((0, 1), (2, 4), "different"), ((2, 3), (2, 4), "different"))
    for blank in "_*":
        corpus = load_corpus(write(MENTIONS.replace("_", blank)))
        assert (corpus.task, corpus.sentences[0].pairs) == ("coreference", pairs)
    parsed = MENTIONS.replace("_ _ _", "N (NP*) -")
    dataset = load_dataset(write(parsed * 3))
    other = load_dataset(write(parsed.replace("(1)\na 0 1", "(3)\na 0 1") * 3))
    assert (dataset.task, dataset.test[0].pairs) == ("label", pairs)
    assert dataset.fingerprint == other.fingerprint
    assert dataset.fingerprint_with_pairs != other.fingerprint_with_pairs
    assert replace(dataset, task="coreference").fingerprint == dataset.fingerprint_with_pairs


@pytest.mark.parametrize(
    "text, message",
    [
        (LEFT + LEFT.replace("\t4\tamod", "\t9\tamod"), r"line 10: .*HEAD.*\(at line 13\)"),
        (LEFT + LEFT.replace("\t2\tobl", "\t3\tobl"), "line 10: the heads form a cycle"),
        (LEFT + LEFT.replace("\t0\troot", "\tx\troot"), "line 10: the row is not CoNLL-U"),
        (LEFT + LEFT.rstrip() + "\n" + LEFT, "line 10: word 5 has another ID"),
        (MENTIONS + MENTIONS.replace(" 2)", " -"), r"line 9: mention 2 never ends \(at line 11\)"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_bad_sentence_is_located_or_skipped(write, text, message):
    with pytest.raises(UserError, match=message):
        load_corpus(write(text))
    assert len(load_corpus(write(text), skip_bad=True).sentences) == 1


def test_jiants_second_span(write):
    target = {"span1": [1, 2], "span2": [0, 1], "label": ["ARG0", "agent"]}
    corpus = load_corpus(write(json.dumps({"text": "Ada left", "targets": [target]})))
    assert (corpus.task, corpus.sentences[0].pairs) == (
        "pairs",
        (((1, 2), (0, 1), "ARG0"), ((1, 2), (0, 1), "agent")),
    )


@pytest.mark.parametrize("text", [LEFT, MENTIONS, SCORES], ids=["relations", "coreference", "similarity"])
def test_pairs_are_shown_and_read_back(write, command, text):
    path = write(text, "pairs.txt")
    assert f"task         {load_corpus(path).task}\n" in command("data", path)[1]
    assert load_corpus(write(command("data", path, "--tags")[1])).sentences == load_corpus(path).sentences


def test_similarity_has_no_train(write):
    dataset = load_dataset(write(SCORES, "scores.csv"))
    assert (dataset.task, dataset.train, [s.words[0] for s in dataset.dev]) == ("similarity", (), ["f", "a"])
    assert dataset.test[0].related == ((("x1",), 0.1), (("x2",), 0.2))
    assert load_dataset(write(SCORES.replace(",", ";").replace(".", ","), "scores.csv")) == dataset
    assert load_dataset(write(SCORES.replace(".2", ".3"), "scores.csv")).fingerprint != dataset.fingerprint
    own = load_dataset(write("phrase1,phrase2,score,split\na,b,1,train\nc,d,2,test\ne,f,3,dev\n", "own.csv"))
    assert [s.words[0] for s in own.dev] == ["a", "e"]


def test_a_folder_of_trees_stays_one_beside_newer_formats(write, numbered, caplog):
    write(LEFT, "bank/a.conllu")
    write("phrase,label\ncut off,\n", "bank/b.csv")
    folder = write(numbered(1), "bank/c.mrg").parent
    assert load_corpus(folder).format == "trees" and "left out" in caplog.text
    assert load_corpus(folder, format="conllu").task == "relations"


@pytest.mark.parametrize(
    "name, counts, commonest",
    [
        ("wnut17", [1_975, 836, 1_079], [("person", 429)]),
        ("ewt", [5_631, 1_262, 6_856], [("obl", 1_098)]),
        ("litbank", [11_031, 3_803, 3_560], [("different", 2_866)]),
        ("bird", [0, 664, 2_681], []),
    ],
)
def test_the_suites_counts(shared, name, counts, commonest):
    data = suite.load_suite_data(name, shared / "data/suite", Runtime(offline=True))
    splits = (data.train, data.dev, data.test)
    assert [sum(len(s.spans + s.pairs + s.related) for s in split) for split in splits] == counts
    assert Counter(example[2] for s in data.test for example in s.spans + s.pairs).most_common(1) == commonest


@pytest.fixture
def site(write, tmp_path, monkeypatch):
    """Serves an invented file at BiRD's pinned path, on loopback, and gives that file."""
    source = suite.SOURCES["bird"]
    path = write(SCORES, f"site/{source.repository}/{source.commit}/BiRD.txt")
    monkeypatch.setattr(
        suite, "suite_files", lambda _: {"BiRD.txt": hashlib.sha256(SCORES.encode()).hexdigest()}
    )
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv(suite.ADDRESS_VARIABLE, f"http://127.0.0.1:{server.server_port}")
        yield path
        server.shutdown()


def test_downloading_checks_the_hash_and_fills_the_cache(site, tmp_path, write):
    online = Runtime(cache_dir=tmp_path / "cache")
    offline = replace(online, offline=True)
    with pytest.raises(Unavailable, match="has no bird/BiRD.txt.*offline.*DIR/bird/BiRD.txt.*--data-dir"):
        suite.load_suite_data("bird", tmp_path, offline)
    site.write_text(SCORES + "a,b,1\n")
    with pytest.raises(Unavailable, match="BiRD is unavailable"):
        suite.load_suite_data("bird", None, online)
    site.write_bytes(SCORES.encode())
    dataset = suite.load_suite_data("bird", None, online)
    assert len(dataset.test) == 5 and suite.load_suite_data("bird", None, offline) == dataset
    assert "bird-BiRD.txt" in [path.name for path in files_of(online.cache_dir, "corpora")]
    write(SCORES + "a,b,1\n", "bird/BiRD.txt")
    with pytest.raises(Unavailable, match="hash differs"):
        suite.load_suite_data("bird", tmp_path, online)


def test_autofjs_tables_download_into_files_of_their_own(site, tmp_path, write, monkeypatch):
    source, files = suite.SOURCES["autofj"], {}
    for table in "AB":
        files[f"{table}/left.csv"] = f'id,title\n7,"{table}, one"\n3,{table} two\n'
        files[f"{table}/gt.csv"] = "id_l,title_l,id_r,title_r\n3,,0,second\n7,,1,first\n"
    for name, text in files.items():
        write(text, f"site/{source.repository}/{source.commit}/src/autofj/benchmark/{name}")
    hashes = {name: hashlib.sha256(text.encode()).hexdigest() for name, text in files.items()}
    monkeypatch.setattr(suite, "suite_files", lambda _: hashes)
    dataset = suite.load_suite_data("autofj", None, Runtime(cache_dir=tmp_path / "cache"))
    assert [(s.dictionary, s.related[0][0]) for s in dataset.dev] == [(t, (t, "two")) for t in "AB"]
    assert dataset.dictionaries["B"] == (("B", ",", "one"), ("B", "two")) and len(dataset.test) == 2
    assert len(list((tmp_path / "cache" / "corpora").glob("autofj-*.csv"))) == 4
