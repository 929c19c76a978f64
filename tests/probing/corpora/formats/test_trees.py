import re

import pytest

from baselines.errors import UserError
from probing.corpora import read_raw_trees, read_trees
from probing.corpora.formats.trees import MAX_DEPTH
from probing.corpora.types import MAX_WORDS

TREE = "(S (NP (DT a) (NN cat)) (VP (VBD sat)))"
SPANS = ((0, 3, "S"), (0, 2, "NP"), (2, 3, "VP"))


@pytest.mark.parametrize(
    "text",
    [
        f"( {TREE} )",
        f"({TREE})",
        *(f"({wrapper} {TREE})" for wrapper in ("ROOT", "TOP", "S1", "VROOT")),
        f"( (TOP (ROOT {TREE})) )",
        f"( (ROOT {TREE}) (ID text,1))",
        f"# sent_id = 1\n# text = a (cat\n{TREE} # sat)\n",
        f"%% (S old)\n;; x\n// y\n=====\n/* a\n(b */ /~*\nc (\n*~/\n{TREE}",
        f"<DOC>\n<DOCID> X.1 </DOCID>\n<!-- ( -->\n<S ID=1>{TREE}</S>\n</DOC>",
        TREE.replace("(", "( ").replace(")", " )"),
        TREE.replace(" (", "("),
        TREE.replace(" ", "\xa0"),
        TREE.replace(" ", "\n"),
        TREE.replace(" (VP", "\n(VP"),
        TREE.replace(" (VP", "\n# a remark\n\t(VP"),
        "(S=2 (NP-SBJ-1 (DT a) (NN cat)) (VP|X (VBD sat) (NP (-NONE- *T*-1))) (CODE <pause>))",
    ],
)
def test_ways_to_write_one_tree(write, text):
    [sentence] = read_trees(write(text))
    assert (sentence.words, sentence.tags, sentence.spans) == (
        ("a", "cat", "sat"),
        ("DT", "NN", "VBD"),
        SPANS,
    )


def test_a_unary_chain_ends_in_its_innermost_label(write):
    [sentence] = read_trees(write("(S (NP (-NONE- *)) (VP (_ go) (_ home)))"))
    assert (sentence.tags, sentence.spans) == (("_", "_"), ((0, 2, "S"), (0, 2, "VP")))


def test_function_tags_are_an_option(write):
    path = write("(S-TPC=2 (NP-SBJ-1 (DT a) (NN b)) (ADVP|PRT-3 (RB c)) (NP-OB1 (NN d)))")
    assert [s[2] for s in read_trees(path)[0].spans] == ["S", "NP", "ADVP", "NP"]
    assert [s[2] for s in read_trees(path, function_tags=True)[0].spans] == [
        "S-TPC",
        "NP-SBJ",
        "ADVP",
        "NP-OB1",
    ]


def test_empty_leaves_depend_on_the_family(write):
    body = "(IP (C 0) (NP *pro*) (AX *) (N x))"
    assert read_trees(write(f"({body} (ID a,1))"))[0].words == ("x",)
    assert read_trees(write(f"({body})"))[0].words == ("0", "*pro*", "*", "x")
    assert read_trees(write(f"({body} (ID a,1))\n({body})\n({body} (ID a,3))"))[1].words == ("x",)


def test_lemmas_are_split_on_request(write, caplog):
    path = write("( (IP (N menn-maður) (, ,-,) (, ---) (NPR Suður-Afríku-suður-afríka)) (ID a,1))")
    assert read_trees(path, split_lemmas=True)[0].words == ("menn", ",", "-", "Suður-Afríku")
    assert not caplog.text
    assert read_trees(path)[0].words[0] == "menn-maður"
    assert "--split-lemmas" in caplog.text


@pytest.mark.parametrize("split_lemmas", [False, True])
@pytest.mark.parametrize("more", ["", " f=s"])
def test_a_lemma_after_a_space_is_no_word(write, more, split_lemmas):
    text = "( (S (sn.e *0*) (v Vio ver#) (sn (d el el#) (n ex-rey ex-rey#)) (Fp . .#)))".replace("#", more)
    [sentence] = read_trees(write(text), split_lemmas=split_lemmas)
    assert (sentence.words, sentence.tags) == (("Vio", "el", "ex-rey", "."), ("v", "d", "n", "Fp"))
    assert sentence.spans == ((0, 4, "S"), (1, 3, "sn"))


def test_leaves_that_may_be_two_words_or_have_a_lemma_need_the_flag(write):
    path = write("(S (n cats cat) (v sat sit))\n" * 10)
    with pytest.raises(UserError, match="line 1.*--split-lemmas"):
        read_trees(path, skip_bad=True)
    assert read_trees(path, split_lemmas=True)[0].words == ("cats", "sat")


def test_trees_without_tags_keep_every_word(write):
    path = write("(S (NP the cat) (VP said (X bye bye)))\n" * 20)
    assert read_trees(path)[0].words == ("the", "cat", "said", "bye", "bye")
    assert read_trees(write("(S (NP the cat) (VP sat down))"))[0].words == ("the", "cat", "sat", "down")


@pytest.mark.parametrize(
    "text, words, warning",
    [
        ("(NP (NN cost) (HYPH ) (JJ free))", ("cost", "free"), "tag with no word"),
        ("(S (NP Ann Lee) (VP sings))", ("Ann", "Lee", "sings"), "without a tag"),
        ("(NP (NNP New York) (NN city))", ("New York", "city"), "read as one word"),
        (
            "(S (N sinh viên) (V đọc) (N sách) (R rồi))",
            ("sinh viên", "đọc", "sách", "rồi"),
            "read as one word",
        ),
        ("(S (NP *T*-1) (VP (V go)))", ("*T*-1", "go"), "looks like a trace"),
        ("(NN cat)", ("cat",), "outside any phrase"),
        (f"{TREE[:-1]}\n(NP (NN b)))\n{TREE}\n{TREE}", ("a", "cat", "sat", "b"), "not indented"),
    ],
)
def test_a_guess_comes_with_a_warning(write, caplog, text, words, warning):
    assert read_trees(write(text))[0].words == words
    assert re.search(f"{warning}.*trees.mrg, line 1", caplog.text)


@pytest.mark.parametrize(
    "bad, message",
    [
        (TREE[:-1], "never closed.*next tree starts on line 3"),
        (TREE[:12], "never closed"),
        (TREE + ")", "too many"),
        ("(S (NP (DT a) (NN b)))\n  (VP (V c))\n  (. .))", r"too many.*at line 4"),
        ("(NP (NN f(x)) (NN b))", "holds brackets"),
        ("(NP (-LRB- () (NN x) (-RRB- )))", "a word is a bracket"),
        ("(S (NP (DT a)) ( (V b) (N c)))", "no label"),
        (TREE + " left over", "text outside any tree"),
        ("Section two", "text outside any tree: 'Section two'"),
    ],
)
def test_a_bad_tree_is_located_or_skipped_whole(write, caplog, bad, message):
    path = write(f"{TREE}\n{bad}\n{TREE}\n")
    with pytest.raises(UserError, match=f"trees.mrg, line 2: .*{message}"):
        read_trees(path)
    assert [sentence.spans for sentence in read_trees(path, skip_bad=True)] == [SPANS, SPANS]
    assert "skipped as malformed" in caplog.text


def test_a_tree_cut_off_anywhere_costs_no_other(write):
    for end in range(1, len(TREE)):
        path = write(f"{TREE}\n{TREE[:end]}\n(NP (DT a) (NN dog))\n{TREE}\n")
        assert [len(sentence.words) for sentence in read_trees(path, skip_bad=True)] == [3, 2, 3]


def test_two_faults_do_not_cancel(write):
    with pytest.raises(UserError, match="line 1: .*never closed"):
        read_trees(write(f"{TREE[:-1]}\n{TREE}\n{TREE})"))


def test_skipping_keeps_the_other_trees_on_a_line(write):
    path = write(f"(ROOT {TREE})(ROOT {TREE}(ROOT {TREE})(ROOT {TREE}))(ROOT {TREE})")
    assert [sentence.spans for sentence in read_trees(path, skip_bad=True)] == [SPANS] * 3


@pytest.mark.parametrize(
    "text, cause",
    [
        (
            "( ( a cat ) ( ( sat down ) . ) )\n( ( ( a dog ) ran ) . )\n( We ( go home ) )",
            "brackets have no labels",
        ),
        ('(Clause :Subj (NP :t "we") :Head (V :t "go"))', "CGEL"),
        ("Just words.\nMore (of) them.", "plain text"),
        (f"s1\t{TREE}\n", "other text before it"),
        ("1\tGo\tgo\tVERB\tVB\t_\t0\troot\t_\t_\n", "CoNLL-U"),
    ],
)
def test_other_notations_are_refused_even_when_skipping(write, text, cause):
    with pytest.raises(UserError, match=f"line 1: not a .*{cause}"):
        read_trees(write(text), skip_bad=True)


def test_limits(write):
    def deep(depth):
        return write("(X " * depth + "(N a)" + ")" * depth)

    def long(words):
        return write("(X (N a) " * words + ")" * words)

    assert len(read_trees(deep(MAX_DEPTH))[0].spans) == MAX_DEPTH
    assert len(read_trees(long(MAX_WORDS))[0].words) == MAX_WORDS
    with pytest.raises(UserError, match="line 1: .*5,000"):
        read_trees(deep(MAX_DEPTH + 1))
    with pytest.raises(UserError, match="line 1: .*2,000"):
        read_trees(long(MAX_WORDS + 1))


def test_failed_parses_can_keep_their_place(write):
    path = write(f"(())\n{TREE}\n()\n")
    assert [len(sentence.words) for sentence in read_trees(path, keep_empty=True)] == [0, 3, 0]
    assert len(read_trees(path)) == 1


def test_raw_trees_are_as_written(write):
    path = write("# note\n\n(TOP (S-1 (-NONE- *)\n  (CD 1\\/2)))")
    [tree] = read_raw_trees(path)
    assert (tree.file, tree.line) == (str(path), 3)
    nodes = [(node.label, node.word) for node in tree.root.walk()]
    assert nodes == [("TOP", None), ("S-1", None), ("-NONE-", "*"), ("CD", "1\\/2")]
