import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from probing.bracketing.brackets import unlabelled_f1
from probing.corpora.types import PENN_PUNCTUATION
from tests.probing.bracketing.trees import quick, sentence_of, text_of, trees

GOLD = [
    "(TOP (S (NP-SBJ (DT The) (NN cat)) (VP (VBD ate) (NP (CD 1\\/2) (NN fish))) (. .)))",
    "(TOP (S (S (NP (-NONE- *)) (VP (TO To) (VP (VB nap)))) (VP (VBZ is) (ADJP (JJ good)))))",
]
PARSED = [
    "(S (NP (_ The) (_ cat)) (VP (_ ate) (PP (_ 1/2) (NP (_ fish) (_ .)))))",
    "(S (VP (_ To) (_ nap)) (NP (_ is) (_ good)))",
]
CONVENTIONS = ("paper", "unsupervised", "evalb")


def lines(*trees):
    return "".join(f"{tree}\n" for tree in trees)


@pytest.mark.parametrize(
    ("convention", "labelled", "unlabelled", "gold", "predicted"),
    [("paper", 4, 5, (8, 7), 8), ("unsupervised", 3, 5, (6, 5), 5), ("evalb", 5, 7, (10, 10), 8)],
)
def test_counts_of_a_worked_example(score, convention, labelled, unlabelled, gold, predicted):
    status, report, err = score(lines(*GOLD), lines(*PARSED), "--convention", convention)
    assert (status, report["convention"], err) == (0, convention, "")
    for row, matched, wanted in zip(("labelled", "unlabelled"), (labelled, unlabelled), gold, strict=True):
        figures = [report["scores"][row][key] for key in ("precision", "recall", "f1")]
        expected = [100 * matched / predicted, 100 * matched / wanted, 200 * matched / (predicted + wanted)]
        assert figures == pytest.approx(expected)


def test_the_text_names_the_convention_and_gives_recall_per_label(command, tmp_path):
    (tmp_path / "gold").write_text(lines(*GOLD))
    (tmp_path / "parsed").write_text(lines(*PARSED))
    _, out, _ = command("score", tmp_path / "gold", tmp_path / "parsed")
    rows = [line.split() for line in out.splitlines()]
    assert rows[0] == ["Convention:", "paper"]
    assert ["labelled", "50.00", "50.00", "50.00", "50.79"] in rows
    assert ["VP", "3", "33.33", "66.67", "33.33", "33.33", "38.89"] in rows


@settings(quick, max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(trees, max_size=3))
def test_the_command_agrees_with_unlabelled_f1(score, some):
    some = [*some, ["A", ["B", ("DT", "a"), ("NN", "cat")], ("VB", "run")]]
    gold, parsed = list(map(sentence_of, some)), []
    for sentence in gold:
        tree = ["X", ("_", sentence.words[-1])]
        for word in sentence.words[-2::-1]:
            tree = ["X", ("_", word), tree]
        parsed.append(tree)
    spans = [[span[:2] for span in sentence_of(tree).spans] for tree in parsed]
    _, report, _ = score(
        lines(*map(text_of, some)), lines(*map(text_of, parsed)), "--convention", "unsupervised"
    )
    expected = pytest.approx(unlabelled_f1(gold, spans, PENN_PUNCTUATION))
    assert report["scores"]["unlabelled"]["sentence_f1"] == expected


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_layout_and_kind_of_placeholder_change_nothing(score, convention):
    expected = score(lines(*GOLD), lines(*PARSED), "--convention", convention)
    for gold, parsed in [
        (lines(*GOLD).replace(" (VP", "\n  (VP"), lines(*PARSED).replace("\n", "\r\n").encode("utf-8-sig")),
        ("\n\n".join(GOLD), lines("", *PARSED, "", "").encode("utf-16")),
        (lines(*GOLD), "".join(PARSED)),
        (lines(*GOLD), "\n\n".join(PARSED).replace(" (NP", "\n  (NP")),
        (lines(*GOLD), lines(*PARSED).replace("(_", "(DT")),
        (lines(*GOLD), lines(*PARSED).replace("(_", "(T-1", 3).replace("(_", "(T-2")),
    ]:
        assert score(gold, parsed, "--convention", convention) == expected


def test_a_failed_parse_counts_as_missed(score):
    for gold, parsed in [
        (lines(*GOLD), lines("", PARSED[1])),
        (lines(*GOLD), lines("(())", PARSED[1])),
        (lines(GOLD[0], "", GOLD[1]), lines("", "", PARSED[1])),
    ]:
        status, report, err = score(gold, parsed)
        assert (status, report["scores"]["labelled"]["recall"]) == (0, 25)
        assert "no parse" in err and "sentence 1" in err


def test_fragments_on_a_line_are_one_parse(score):
    _, report, _ = score(lines(GOLD[1]), lines("(VP (_ To) (_ nap)) (VP (_ is) (_ good))"))
    assert [report["scores"]["labelled"][key] for key in ("precision", "recall")] == [100, 50]


@pytest.mark.parametrize("convention", ["unsupervised", "evalb"])
def test_a_parser_may_leave_punctuation_out(score, convention):
    bare = lines(*PARSED).replace(" (_ .)", "")
    assert score(lines(*GOLD), bare, "--convention", convention) == score(
        lines(*GOLD), lines(*PARSED), "--convention", convention
    )


def test_other_punctuation_tags(score):
    gold, flags = lines(*GOLD).replace("(. .)", "(PU .)"), ("--convention", "unsupervised")
    assert "--punctuation" in score(gold, lines(*PARSED), *flags)[2]
    expected = score(lines(*GOLD), lines(*PARSED), *flags)[1]["scores"]
    assert score(gold, lines(*PARSED), "--punctuation", "PU ,")[1]["scores"] == expected


@pytest.mark.parametrize(
    ("parsed", "flags", "message"),
    [
        (
            lines(*PARSED).replace("nap", "map"),
            (),
            "sentence 2 (GOLD, line 2; PARSED, line 2): word 2 is 'nap'",
        ),
        (lines(*PARSED).replace(" (_ .)", ""), (), "has 6 words and the predicted one has 5"),
        (lines(*PARSED).replace("cat", "dog"), ("--convention", "unsupervised"), "sentence 1"),
        (lines(PARSED[1]), (), "GOLD has 2 trees and PARSED has 1. They first differ at sentence 1"),
        (lines(*PARSED, PARSED[0]), (), "They first differ at sentence 3"),
        (lines(PARSED[0], PARSED[1][:-1]), (), "PARSED, line 2: the tree is never closed"),
        ("The cat ate .\n", (), "PARSED, line 1: not a treebank"),
        ("\n", (), "PARSED holds no trees"),
        (lines("(())", "(())"), ("--convention", "evalb"), "nothing to score"),
        (lines(*PARSED), ("--convention", "paper", "--params", "x"), "--params is for --convention evalb"),
    ],
)
def test_mistakes_are_named(score, tmp_path, parsed, flags, message):
    status, report, err = score(lines(*GOLD), parsed, *flags)
    err = err.replace(str(tmp_path / "gold.mrg"), "GOLD").replace(str(tmp_path / "predicted.txt"), "PARSED")
    assert (status, report) == (2, None)
    assert message in err


def test_sentences_that_are_left_out_get_a_reason(command, tmp_path):
    (tmp_path / "gold").write_text("(S (N a) (V b))\n(S (N c))\n")
    _, out, _ = command("score", tmp_path / "gold", tmp_path / "gold")
    assert "1 of 2" in out and "one word" in out
