"""`match`, `nearest` and `match_phrases`."""

import io
import json
import random
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.sparse import csr_array
from scipy.spatial.distance import squareform
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import cosine_similarity

from baselines.errors import UserError
from probing import load_encoder, match_phrases
from probing.embedding import DEFAULT
from probing.matching.duplicates import group_names
from probing.matching.scoring import COEFFICIENTS, best_matches
from probing.matching.search import CachedVectors, Dictionary
from tests.project.pages import ROOT, blocks, commands

COMPANIES = """id,name,city
007,International Business Machines,Armonk
007,Big Blue,Armonk
008,Microsoft Corporation,Redmond
009,Société Générale,Paris
010,Hospital of Eastern Ontario,Ottawa
"""
VENDORS = """invoice,name,entry
1,MICROSOFT CORP.,008
2,big  blue,International Business Machines
3,Joe's Pizza,
4,Societe Generale SA,009
5,MICROSOFT CORP.,010
"""


@pytest.fixture(scope="module")
def encoder():
    return load_encoder()


@pytest.fixture
def match(encoder):
    return lambda *args, **settings: match_phrases(*args, encoder=encoder, **settings)


@pytest.fixture
def files(tmp_path, monkeypatch, encoder):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("probing.cli.flags.encoder_from", lambda args: encoder)
    Path("companies.csv").write_text(COMPANIES, "utf-8")
    Path("vendors.csv").write_text(VENDORS, "utf-8")
    return "vendors.csv", "--among", "companies.csv"


def table(out):
    return pd.read_csv(io.StringIO(out.removeprefix("\ufeff")), dtype=str, keep_default_na=False)


def random_names(count, seed):
    rng = random.Random(seed)
    return list({" ".join("".join(rng.choices("abcde", k=4)) for _ in range(2)): 0 for _ in range(count)})


def letter_counts(names):
    counts = [[name.count(letter) + 0.01 * name.find(letter) for letter in "abcde"] for name in names]
    return torch.nn.functional.normalize(torch.tensor(counts).reshape(-1, 5))


@pytest.mark.parametrize("synonyms", [1, 3])
def test_blocked_search_gives_the_scores_of_the_whole_matrices(monkeypatch, synonyms):
    entries, names = random_names(300, 0), random_names(40, 1)
    ids = np.arange(len(entries)) // synonyms
    dictionary = Dictionary(entries, letter_counts, list(ids))
    whole = best_matches(dictionary, names, 3)
    monkeypatch.setattr("probing.matching.search.BLOCK_CELLS", 2_000)
    blocks = list(dictionary.search(names))
    found = {key: np.concatenate([getattr(b, key) for b in blocks]) for key in ("rows", "cosine", "trigrams")}
    cosines = cosine_similarity(letter_counts(names), letter_counts(entries))
    # A trigram that no entry has still counts in a name's length.
    known = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3)).fit(entries + names).vocabulary_
    tfidf = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3), sublinear_tf=True, vocabulary=known)
    trigrams = cosine_similarity(tfidf.fit(entries).transform(names), tfidf.transform(entries))
    assert len(blocks) > 5 and all(len(set(ids[rows])) == 20 for rows in found["rows"])
    assert found["cosine"] == pytest.approx(np.take_along_axis(cosines, found["rows"], 1), abs=1e-5)
    assert found["trigrams"] == pytest.approx(np.take_along_axis(trigrams, found["rows"], 1), abs=1e-5)
    if synonyms == 1:
        assert found["cosine"].max(1) == pytest.approx(cosines.max(1), abs=1e-5)
    assert best_matches(dictionary, names, 3).probability == pytest.approx(whole.probability, abs=1e-4)
    assert (whole.probability.sum(1) <= 1 + 1e-6).all() and (np.diff(whole.probability) <= 0).all()


@pytest.mark.parametrize(
    ("name", "entries", "low", "high"),
    [
        ("Microsft Corp", ["Microsoft Corporation", "Apple Inc.", "Micron"], 0.8, 1),
        ("IBM", ["International Business Machines", "Intel", "BMW"], 0.5, 1),
        ("Smith, John", ["John Smith", "Jane Smith", "John Snow"], 0.8, 1),
        ("attorney", ["lawyer", "attendant", "software developer"], 0.5, 0.9),
        ("heart attack", ["myocardial infarction", "stroke", "heat rash"], 0.2, 0.9),
        ("Politechnika Lodzka", ["Politechnika Łódzka", "Politechnika Gdańska"], 0.5, 1),
        ("中国工商银行股份有限公司", ["中国工商银行", "中国建设银行", "北京大学"], 0.3, 1),
        ("Henry 8", ["Henry VIII", "Henry VII", "Henry II"], 0.3, 1),
        ("c#", ["C#", "C", "C++"], 1, 1),
        ("US", ["US", "us", "U.S."], 1, 1),
        ("Hospital of Western Ontario", ["Hospital of Eastern Ontario", "Mayo Clinic", "Charité"], 0, 0.4),
        ("type 2 diabetes", ["type 1 diabetes", "asthma", "gout"], 0, 0.4),
        ("Metformin 1,000 mg", ["Metformin 1000 mg", "Metformin 1 mg", "Metformin 100 mg"], 0.9, 1),
        ("Warfarin 2,5 mg", ["Warfarin 2.5 mg", "Warfarin 25 mg", "Warfarin 50 mg"], 0.8, 1),
        ("nonsmall cell lung cancer", ["non-small cell lung cancer", "small cell lung cancer"], 0.8, 1),
        ("Hepatitus B", ["Hepatitis B", "Hepatitis C", "asthma"], 0.7, 1),
        (
            "Panasonic KX-TS208W Corded Phone",
            ["Panasonic KXTS208W", "Panasonic Corded Phone KXTS3282B"],
            0.5,
            1,
        ),
        ("Epson T078320 Magenta Ink Cartridge", ["Epson 78 T078320", "Epson Magenta Ink Cartridge"], 0.3, 1),
        ("banana", ["lawyer"], 0, 0.15),
        # The model has one vector for all words of a script that it does not know.
        ("มหิดล", ["กรุงเทพ"], 0, 0.15),
    ],
)
def test_the_first_entry_is_chosen_with_a_sensible_probability(match, name, entries, low, high):
    [row] = match([name], entries[::-1]).itertuples()
    assert row.match_phrase == entries[0] and low <= row.probability <= high


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("Prednisone 1.5 mg", "Prednisone 15 mg"),
        ("Lorazepam 0.5 mg", "Lorazepam 5 mg"),
        ("Python 3.1", "Python 3.10"),
        ("Hepatitis C", "Hepatitis B"),
        ("Samsung SM-G991 128GB", "Samsung SM-G991 256GB"),
        ("Audi A4", "Audi S4"),
        ("non-Hodgkin lymphoma", "Hodgkin lymphoma"),
        ("stable angina", "unstable angina"),
        ("Mr Peter Jones", "Mrs Peter Jones"),
    ],
)
def test_a_decimal_point_a_letter_or_a_denial_tells_names_apart(match, name, other):
    assert match([name], [other, "asthma", "Mayo Clinic"]).probability[0] < 0.6
    assert match([name, other, "asthma", "Mayo Clinic"]).group.tolist() == [1, 2, 3, 4]


def test_an_encoder_with_another_scale_of_cosines_gives_the_same_probabilities():
    def narrow(names):
        return torch.nn.functional.pad(0.4 * letter_counts(names), (0, 1), value=0.84**0.5)

    entries, names = random_names(50, 0), random_names(20, 1)
    wide, close = (best_matches(Dictionary(entries, encode), names) for encode in (letter_counts, narrow))
    assert close.cosine.min() > 0.84 and close.probability == pytest.approx(wide.probability, abs=1e-3)


def test_synonyms_do_not_compete_and_homonyms_do(match):
    entries = pd.DataFrame({"id": [1, 1, 2, 3], "name": ["Acme Tool", "Acme Tools", "Paris", "Paris"]})
    found = match(["Acme Toolz", "paris"], entries, top=2)
    assert found.match_id.tolist() in ([1, 2, 2, 3], [1, 3, 2, 3]) and found["rank"].tolist() == [1, 2, 1, 2]
    assert found.probability.iloc[0] > 0.8 and found.probability.tolist()[2:] == [0.5, 0.5]
    assert match(["Acme Toolz"], entries[["name"]]).probability[0] < found.probability.iloc[0] - 0.1
    assert match(["paris"], entries[["name"]]).probability[0] == 1


def test_an_exact_match_wins_whatever_the_encoder():
    entries = [f"{'a ' * n}b" for n in range(1, 40)] + ["b" + " a" * n for n in range(1, 40)]
    found = match_phrases(entries, entries, encoder="random")
    assert found.match_phrase.tolist() == entries and (found.probability == 1).all()


def test_a_frame_keeps_its_index_columns_and_types(match):
    given = pd.DataFrame({"Vendor": ["Oslo", None, "qqq"], "probability": [1, 2, 3]}, index=["c", "a", "c"])
    entries = pd.DataFrame({"key": [2**60 + 1, 5], "Town": ["Oslo", "Bergen"]}, index=[9, 9])
    found = match(
        given, entries, columns="phrase=Vendor", among_columns={"phrase": "Town"}, min_probability=0.5
    )
    assert list(found) == ["Vendor", "input_probability", "match_key", "match_Town", "probability", "problem"]
    assert list(found.index) == ["c", "a", "c"] and found.input_probability.tolist() == [1, 2, 3]
    assert found.match_key.iloc[0] == 2**60 + 1 and found.match_key.isna().tolist() == [False, True, True]
    assert found.probability.isna().tolist() == [False, True, False] and "empty" in found.problem["a"]
    assert list(match(given.Vendor[:1], ["Oslo"])) == ["Vendor", "match_phrase", "probability"]
    assert match([], ["Oslo"]).empty


def test_a_named_index_of_the_dictionary_is_one_of_its_columns(match):
    entries = pd.DataFrame({"id": [7, 7, 8], "name": ["Acme Tool", "Acme Tools", "Paris"]})
    expected = match(["Acme Toolz"], entries)
    assert expected.match_id.tolist() == [7]
    for among in (entries.set_index("id"), entries.set_index("id").name, entries.set_index("id", drop=False)):
        assert match(["Acme Toolz"], among).equals(expected)


@pytest.mark.parametrize(
    ("phrases", "among", "settings", "cause"),
    [
        (["a"], [], {}, "no names"),
        (["a"], ["a"], {"top": 0}, "top"),
        (["a"], None, {"top": 2}, "among"),
        (["a"], {"1": "a"}, {}, "list of strings"),
        (["a"], ["a"], {"among_columns": "id=key"}, "key"),
        (["a"], ["a"], {"layer": 3}, "layer"),
        (pd.DataFrame({"x": ["a"], "y": ["b"]}), ["a"], {}, "columns"),
        (["a"], pd.DataFrame({"code": ["x1", "x2"], "label": ["a", "b"]}), {}, "among_columns"),
    ],
)
def test_bad_arguments_name_their_cause(match, phrases, among, settings, cause):
    with pytest.raises(UserError, match=cause):
        match(phrases, among, **settings)


def test_each_name_is_encoded_once_and_a_damaged_file_is_rebuilt(tmp_path, tiny_bert, monkeypatch):
    encoder, seen = load_encoder(model=tiny_bert), []
    embed = encoder.embed
    monkeypatch.setattr(encoder, "embed", lambda names: seen.extend(names) or embed(names))
    CachedVectors(encoder, tmp_path)(["the cat", "a dog", "the cat"])
    names = ["sat", "a dog", "the cat", "sat"]
    vectors = CachedVectors(encoder, tmp_path)(names)
    assert sorted(seen) == ["a dog", "sat", "the cat"]
    assert torch.allclose(vectors, torch.nn.functional.normalize(torch.tensor(embed(names))), atol=1e-5)
    other = CachedVectors(load_encoder(model=tiny_bert, layer=1), tmp_path)(names)
    assert not torch.allclose(other, vectors, atol=1e-5)
    for path in tmp_path.rglob("*.safetensors"):
        path.write_bytes(b"damaged")
    assert torch.allclose(CachedVectors(encoder, tmp_path)(names), vectors, atol=1e-5)


def test_the_command_keeps_both_files_columns_and_the_order(command, files, match):
    status, out, _ = command("match", *files, "--min-probability", 0.5)
    found = table(out)
    assert list(found) == ["invoice", "name", "entry", "match_id", "match_name", "match_city", "probability"]
    assert status == 0 and found.iloc[:, :3].equals(table(VENDORS))
    assert found.match_id.tolist() == ["008", "007", "", "009", "008"] and found.match_name[1] == "Big Blue"
    assert found.probability.astype(float).tolist() == match(files[0], files[2]).probability.tolist()


def test_top_gives_each_entry_once(command, files):
    assert command("match", *files, "--top", 9, "--out", "out.csv")[:2] == (0, "")
    found = table(Path("out.csv").read_text("utf-8"))
    assert (
        found["rank"].tolist() == list("1234") * 5
        and (found.groupby("invoice").match_id.nunique() == 4).all()
    )
    assert command("match", *files, "--out", "companies.csv", "--force")[0] == 2


def test_score_takes_ids_and_names_and_counts_absent_entries_as_wrong(command, files):
    status, out, _ = command("match", *files, "--score")
    rows = {line.split()[0]: line.split()[1:] for line in out.splitlines() if line}
    assert status == 0 and rows["Top-1"][-1] == "75.0"
    assert rows["0"] == ["5", "100.0", "60.0", "75.0"] and rows["0.5"] == ["4", "80.0", "75.0", "75.0"]
    Path("typo.csv").write_text(VENDORS + "6,Apple,Aple\n", "utf-8")
    assert "'Aple'" in command("match", "typo.csv", *files[1:], "--score")[2]
    for header in ("invoice", "name"):
        status, out, error = command("match", *files, "--score", "--columns", f"entry={header}")
        assert (status, out) == (2, "") and f"column {header}" in error


def test_the_inputs_own_ids_are_answers_only_if_named(command, files):
    Path("vendors.csv").write_text("id,name\n007,Microsoft Corp.\n008,Microsoft\n")
    assert command("match", *files, "--score")[:2] == (2, "")
    status, out, error = command("match", *files, "--score", "--columns", "entry=id")
    assert status == 0 and out.splitlines()[1].endswith("50.0") and "not used" not in error


def test_keys_beside_a_label_are_not_taken_for_the_names(command, files):
    Path("companies.csv").write_text("qid,label\nQ1,Big Blue\nQ2,Microsoft\n")
    status, out, error = command("match", *files)
    assert (status, out) == (2, "") and "--among-columns phrase=label" in error
    assert table(command("match", *files, "--among-columns", "phrase=label")[1]).match_qid[0] == "Q2"
    Path("companies.csv").write_text("firm,label\nBig Blue,IT\nMicrosoft,IT\n")
    assert table(command("match", *files)[1]).match_firm[0] == "Microsoft"


def test_the_dictionary_has_its_own_reading_flags(command, files):
    Path("own.csv").write_text(
        "Key;Firma;Ort\nx;Société Générale;Paris\nx;SocGen;Lyon\ny;Big Blue;NY\n", "cp1252"
    )
    line = ["match", "vendors.csv", "--among", "own.csv"]
    assert "--among-encoding" in command(*line)[2]
    assert "--among-columns" in command(*line, "--among-encoding", "cp1252")[2]
    _, out, _ = command(
        *line, "--among-encoding", "cp1252", "--among-columns", "phrase=Firma,id=Key", "--top", 3
    )
    assert table(out).query("invoice == '4'").match_Firma.tolist() == ["Société Générale", "Big Blue"]


def test_a_row_without_a_name_stays(command, files):
    Path("vendors.csv").write_text("invoice,name\n1,\n2,=Big Blue\n3,\n")
    for line in (files, files[:1]):
        status, out, error = command("match", *line)
        assert status == 1 and "line 2" in error and table(out).name.tolist() == ["", "'=Big Blue", ""]
        assert (table(out).problem != "").tolist() == [True, False, True]
    assert table(out).group.tolist() == ["1", "2", "3"]


def test_nearest_is_match_for_one_phrase(command, files, match):
    found = table(command("nearest", "Microsft", "--among", "companies.csv", "--top", 3)[1])
    expected = match(["Microsft"], "companies.csv", top=3)
    assert list(found) == ["id", "name", "city", "phrase", "cosine", "probability"]
    assert found.id.tolist() == expected.match_id.tolist()
    assert found.probability.astype(float).tolist() == expected.probability.tolist()


def test_duplicates_share_a_group_under_their_commonest_spelling(command, files):
    names = ["Microsft Corp", "Apple", "Microsoft Corp", "2001 GT season", "Microsoft Corp", "APPLE"]
    names += [
        "2002 GT season",
        "Hospital of Eastern Ontario",
        "Hospital of Western Ontario",
        "MICROSOFT, Inc.",
    ]
    groups = [1, 2, 1, 3, 1, 2, 4, 5, 6, 1]
    pd.DataFrame({"name": names, "entry": groups}).to_csv("list.csv", index=False)
    status, out, _ = command("match", "list.csv", "--score", "--out", "out.csv")
    found = table(Path("out.csv").read_text())
    assert status == 0 and found.group.astype(int).tolist() == groups
    assert found.match_name.tolist()[:4] == ["Microsoft Corp", "Apple", "Microsoft Corp", ""]
    assert (found.probability.astype(float) >= 0.5).tolist() == [group < 3 for group in groups]
    assert ["0.5", "7", "100.0", "100.0"] in map(str.split, out.splitlines())
    assert command("match", "list.csv", "--top", 2)[0] == 2


def test_a_name_with_more_variants_than_candidates_keeps_them_in_one_group(match):
    names = [f"{first} Tools{last}" for first in ("Acme", "The Acme", "ACME,") for last in ("", ".", " Inc")]
    names += [
        f"Acme Tools{gap}{form}" for gap in (" ", ", ", " - ") for form in ("Ltd", "LLC", "Co", "Corp", "AG")
    ]
    assert match([*names, "Globex"]).group.tolist() == [1] * len(names) + [2]


@pytest.mark.parametrize("seed", range(5))
def test_groups_are_those_of_average_linkage(seed):
    chances = np.random.default_rng(seed).random(15 * 14 // 2) ** 2
    expected = fcluster(linkage(1 - chances, "average"), 0.5, "distance")
    assert adjusted_rand_score(group_names(csr_array(squareform(chances)))[0], expected) == 1


def test_a_chain_of_like_names_is_no_group():
    chain = np.diag(np.linspace(0.95, 0.9, 9), 1)
    assert np.bincount(group_names(csr_array(chain + chain.T))[0]).max() == 2


@pytest.mark.heavy
def test_the_script_gives_the_shipped_coefficients(shared, tmp_path):
    from probing.cli.main import launch
    from scripts import fit_matcher

    line = ["--data-dir", f"{shared}/data/suite", "--out", f"{tmp_path}/c.json", "--model", DEFAULT.model]
    assert launch("", fit_matcher.add_arguments, fit_matcher.run, line) == 0
    fitted = json.loads((tmp_path / "c.json").read_text())
    for name, weights in json.loads(COEFFICIENTS.read_text()).items():
        assert fitted[name] == pytest.approx(weights, abs=0.05)


def test_the_manuals_examples_run_and_give_what_it_shows(files, capsys):
    page = ROOT / "docs" / "matching.md"
    for name, content in re.findall(r"cat > (\S+) <<END\n(.*?)END", page.read_text("utf-8"), re.DOTALL):
        Path(name).write_text(content)
    (module, args), *others = commands(page)
    assert module.run(args) == 0
    found, shown = (
        pd.read_csv(io.StringIO(text)) for text in (capsys.readouterr().out, blocks(page, "text")[0])
    )
    pd.testing.assert_frame_equal(found, shown, atol=0.002)
    assert [module.run(args) for module, args in others] == [0, 0, 0]
    assert pd.read_csv("grouped.csv").group.tolist() == [1, 2, 3, 1]
