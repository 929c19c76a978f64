import csv
import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from baselines.errors import UserError
from baselines.runtime.settings import Runtime
from baselines.transformer.backbone import WordAttention
from baselines.transformer.hub import Pretrained
from baselines.word_vectors import load_word_vectors
from diora_model import Architecture, Diora, DioraEncoder
from diora_model.distillation import attention, votes
from diora_model.distillation.grammar import Grammar, GrammarTeacher
from diora_model.layout import cell_spans
from diora_model.training.batches import Guide, split_loss
from diora_model.training.trainer import train
from probing.cli.main import launch
from scripts import score_diora, train_diora
from tests.conftest import TREEBANK
from tests.diora_model.naive import NaiveChart, all_trees


def spans(nodes):
    return sorted((start, end) for start, _, end in nodes)


def left_branching(sentences):
    return [[(0, end) for end in range(2, len(words) + 1)] for words in sentences]


def test_the_elected_tree_has_the_most_votes_of_all_trees():
    sentences = [["word"] * length for length in (6, 2, 6, 5, 1)]
    cast = [np.random.default_rng(n).random((len(own) + 1,) * 2) for n, own in enumerate(sentences)]
    expected = [
        max(map(spans, all_trees(0, len(own) - 1)), key=lambda tree: sum(own[span] for span in tree))
        for own in cast
    ]
    assert votes.elect(sentences, cast) == expected


def test_pmi_opposes_cutting_a_collocation():
    text = [["new", "york", word] for word in "abcdef"]
    (cut,) = votes.cut_pmi([["a", "New", "York", "a"]], text)
    assert cut[0, 2] == pytest.approx(math.log(6.5 / 2.5)) and cut[0, 1] == cut[0, 4] == 0


def test_the_grammars_inside_algorithm_sums_over_every_tree():
    torch.manual_seed(0)
    grammar, emissions, prior = Grammar(4, 3).double(), torch.randn(5, 2).double(), torch.randn(6, 6).double()
    left, right = grammar.rules()

    def weight(splits, start, end):
        """For each of the four symbols and the two classes."""
        if end - start == 1:
            return torch.cat([torch.zeros(4), emissions[start].exp()])
        first, second = weight(splits, start, splits[start, end]), weight(splits, splits[start, end], end)
        joint = torch.einsum("ab,ac,b,c->a", left, right, first, second)
        return torch.cat([joint * prior[start, end].exp(), torch.zeros(2)])

    trees = [{(start, end): middle for start, middle, end in nodes} for nodes in all_trees(0, 5)]
    total = sum(weight(splits, 0, 5)[:4] @ grammar.root.softmax(0) for splits in trees)
    torch.testing.assert_close(grammar(emissions[:, None], prior[cell_spans(5)][:, None])[0], total.log())


def test_a_grammar_votes_for_one_trees_worth_of_spans_and_follows_its_guide(sentences, glove):
    guide = votes.of_trees(sentences, left_branching(sentences))
    teacher = GrammarTeacher(sentences, guide, load_word_vectors(glove, Runtime()), 8, seed=0)
    teacher.train(40)
    *found, long, mark = teacher.votes([*sentences, ["the", "cat"] * 20, ["."]])
    assert [own.sum() for own in found] == pytest.approx([len(words) - 2 for words in sentences], abs=1e-3)
    assert (long.sum(), mark.sum()) == pytest.approx((39, 0))
    assert np.mean([own[0, 3] for own in found]) > 0.6


def test_attention_between_words_is_that_between_their_pieces(tiny_bert):
    sentences = [["The", "cat", "sat"], ["Unbelievable", "dogs", "barked"]]
    found = WordAttention(Pretrained(tiny_bert, Runtime()))(sentences)
    model = AutoModel.from_pretrained(tiny_bert, attn_implementation="eager")
    for words, ours in zip(sentences, found, strict=True):
        pieces = AutoTokenizer.from_pretrained(tiny_bert)(
            words, is_split_into_words=True, return_tensors="pt"
        )
        heads = torch.cat(model(**pieces, output_attentions=True).attentions, 1)[0]
        for i, j in np.ndindex(3, 3):
            block = heads[:, slice(*pieces.word_to_tokens(i)), slice(*pieces.word_to_tokens(j))]
            torch.testing.assert_close(ours[i, j], block.sum(2).mean(1))


def test_the_span_scorer_sums_over_pairs_of_words_and_over_every_tree():
    pairs, scores = torch.rand(1, 5, 5, 1), torch.randn(6, 6).triu(2)
    for means, i, j in zip(attention.span_means(pairs)[0], *cell_spans(5), strict=True):
        by_words_inside = [[], [], []]
        for a, b in itertools.permutations(range(5), 2):
            by_words_inside[int(i <= a < j) + int(i <= b < j)].append(float(pairs[0, a, b]))
        assert means.tolist() == pytest.approx([np.mean(by_words_inside[n] or 0) for n in (2, 1)], abs=1e-5)
    totals = torch.stack([sum(scores[span] for span in spans(nodes)) for nodes in all_trees(0, 5)])
    torch.testing.assert_close(attention.log_total(scores[cell_spans(5)][:, None], 5)[0], totals.logsumexp(0))


def test_the_attention_teacher_finds_the_phrases_of_new_sentences(monkeypatch):
    def attend(sentences):
        """The second head attends among equal words."""
        same = torch.tensor([[[a == b for b in words] for a in words] for words in sentences])
        return torch.stack([torch.rand(same.shape), same.float()], 3)

    monkeypatch.setattr(attention, "STEPS", 60)
    text = [list("aabb"), list("aaab"), list("abbb")] * 4
    trees = [[(0, 2), (0, 4), (2, 4)], [(0, 2), (0, 3), (0, 4)], [(0, 4), (1, 3), (1, 4)]] * 4
    teacher = attention.AttentionTeacher(attend, seed=0)
    teacher.train(text, votes.of_trees(text, trees))
    left, right, single = teacher.votes([list("xxxy"), list("xyyy"), ["x"]])
    assert min(left[0, 3], right[1, 4]) > 0.8 and (left.sum(), single.sum()) == pytest.approx((3, 0))


def test_the_loss_on_trees_is_the_cross_entropy_of_their_splits():
    torch.manual_seed(0)
    model = Diora(4, Architecture(size=6, sharpness=3.0, initialisation="scaled")).double()
    words, trees, losses = torch.randn(3, 6, 4).double(), all_trees(0, 6)[::20], []
    for own, nodes in zip(words, trees, strict=True):
        chart = NaiveChart(model, own)
        for start, middle, end in (node for node in nodes if node[2] - node[0] > 2):
            halves = [(chart.inside(start, k), chart.inside(k, end)) for k in range(start + 1, end)]
            scores = [chart.local(model.inside, a.vector, b.vector) + a.score + b.score for a, b in halves]
            losses.append(-torch.stack(scores).log_softmax(0)[middle - start - 1])
    both = split_loss(model, model(words), list(map(spans, trees))), torch.stack(losses).mean()
    torch.testing.assert_close(*both)
    torch.testing.assert_close(*(torch.autograd.grad(y, model.inside.bilinear) for y in both))


@pytest.mark.parametrize("hard", [False, True])
def test_a_student_learns_its_trees(sentences, recipe, tmp_path, hard):
    trees, architecture = left_branching(sentences), replace(recipe.architecture, hard_chart=hard)
    recipe = replace(
        recipe, architecture=architecture, steps=30, eval_every=30, learning_rate=0.02, warm_up=0
    )
    best = train(sentences, recipe, tmp_path, guide=Guide(sentences, trees, 5, "a note", None))
    assert DioraEncoder(best).trees(sentences[:10]) == trees[:10]


def test_a_student_starts_from_a_checkpoint_that_does_not_vote(command, glove, sentences, trained, tmp_path):
    (text := tmp_path / "text").write_text("".join(" ".join(words) + "\n" for words in sentences))
    common = ["--text", text, "--no-dev", "--word-vectors", glove, "--batch-size", 2]
    assert (
        command("train", *common, "--size", 10, "--steps", 1, "--seed", 7, "--out", tmp_path / "first")[0]
        == 0
    )
    start = tmp_path / "first" / "best.safetensors"
    words = ["distill", *common, "--teacher", trained, "--start", start, "--grammars", 0]
    words += ["--student-steps", 1, "--learning-rate", 1e-9, "--out", tmp_path / "out"]
    status, _, err = command(*words, "--size", 12)
    assert status == 2 and "cannot start from" in err and not (tmp_path / "out").exists()
    student = command(*words, "--size", 10)[1].splitlines()[-1]
    assert "DIORAs: 1," in DioraEncoder(student).about["trained_on"]
    torch.testing.assert_close(Diora.load(student).state_dict(), Diora.load(start).state_dict())


def test_the_command_resumes_and_the_scripts_train_and_score(
    command, glove, sentences, trained, tiny_bert, tmp_path, monkeypatch
):
    (tmp_path / "text").write_text("".join(" ".join(words) + "\n" for words in sentences))
    flags = f"--text {{nli}} --data {TREEBANK} --word-vectors {glove} --size 6 --steps 2 --batch-size 2"
    flags += f" --teacher {trained} --teachers 2 --teacher-sizes 6 4 --rounds 2 --student-steps 2"
    flags += f" --grammar-steps 2 --grammar-symbols 4 --pmi 0.1 --hard-chart --attention {tiny_bert}"
    monkeypatch.setattr(attention, "STEPS", 2)
    monkeypatch.setitem(train_diora.RUNS, "toy", f"distill {flags}")

    def script(module, *words):
        return launch("", module.add_arguments, module.run, list(map(str, words)))

    assert script(train_diora, "toy", "--runs", tmp_path, "--nli", tmp_path / "text") == 0
    best = tmp_path / "toy" / "student-2" / "best.safetensors"
    before = best.read_bytes()
    assert (
        f"distilled from voted trees (DIORAs: 3, grammars: 1, attention of {tiny_bert.name}, round 2)"
        in DioraEncoder(best).about["trained_on"]
    )
    for path in best.parent.iterdir():
        path.unlink()
    monkeypatch.setattr(GrammarTeacher, "train", None)
    words = ["distill", *flags.format(nli=tmp_path / "text").split(), "--out", tmp_path / "toy"]
    status, out, _ = command(*words)
    assert (status, out.splitlines()[-1], best.read_bytes()) == (0, str(best), before)
    status, _, err = command(*words, "--tree-weight", 1)
    assert status == 2 and "holds another run (guide was" in err

    folders = [tmp_path / "toy", tmp_path / "toy" / "teacher-2", tmp_path / "toy.cpu"]
    assert script(score_diora, *folders, "--data", TREEBANK, "--csv", tmp_path / "runs.csv") == 0
    first, second, teacher = csv.DictReader((tmp_path / "runs.csv").read_text("utf-8-sig").splitlines())
    assert second["unlabelled_segments"] == best.with_name("log.csv").read_text().split(",")[-1].strip()
    assert (
        f"toy/student-2,{best.with_name('log.csv').read_text().splitlines()[-1]}"
        in (tmp_path / "logs.csv").read_text()
    )
    assert first["cpu_seconds"] and not first["gold_code_scores"] and float(teacher["gold_code_scores"]) > 0
    assert (
        script(score_diora, folders[1], "--data", TREEBANK, "--csv", tmp_path / "one.csv", "--gold-only") == 0
    )
    (gold,) = csv.DictReader((tmp_path / "one.csv").read_text("utf-8-sig").splitlines())
    assert gold == teacher | {name: "" for name in teacher if name.startswith(("induced", "unlabelled"))}


def test_a_codebook_is_compared_with_the_twin_of_its_seed_and_steps():
    rows = {
        run: {"steps": steps, "gold_cells": cells, "gold_code_scores": scores}
        for run, steps, cells, scores in [
            ("mini-fast-c0-s0", "9", "60", ""),
            ("mini-fast-c0-s1", "9", "50", ""),
            ("mini-fast-c70-s0", "9", "61", "63"),
            ("mini-fast-c70-s1", "9", "52", "49"),
            ("mini-fast-c70-s2", "9", "99", "99"),
            ("mini-fast-c70-identity-s0", "9", "55", "56"),
            ("mini-fast-c70-identity-s1", "3", "10", "10"),
        ]
    }
    assert list(score_diora.codebook_effects(rows).values()) == [[1, 2], [3, -1], [-5], [-4]]


@pytest.mark.parametrize(("peak", "last"), [(4000, 7000), (6000, 8000)])
def test_the_best_pair_goes_on_while_dev_f1_rises(peak, last, tmp_path, monkeypatch, capsys):
    def add(folder, step, f1):
        folder.mkdir(exist_ok=True)
        (folder / "last.safetensors").write_text(f"{folder.name} {step}")
        log = folder / "log.csv"
        log.write_text((log.read_text() if log.exists() else "step,loss,dev_f1\n") + f"{step},1,{f1}\n")

    def fake(args, name, command):
        if (steps := int(command.split()[-1])) == 4000:
            return 0
        add(tmp_path / name, steps, {5000: 70 if name.endswith("c70") else 1}.get(steps, 1))
        asked.append((command.split()[-3], steps))
        return 0

    asked = []
    for seed, f1 in enumerate((60, 50, 55)):
        for codes in (0, 70):
            add(tmp_path / f"appendix-c{codes}-s{seed}", 4000, f1)
    monkeypatch.setattr(train_diora, "run_training", fake)
    monkeypatch.setattr(train_diora, "keep_weights", lambda last, kept: kept.write_text(kept.name))
    best = ("s1/last", f"step-{peak}")
    monkeypatch.setattr(train_diora, "cluster_f1", lambda pair: any(own in str(pair[0]) for own in best))
    arguments = ["appendix-longer", "--runs", str(tmp_path)]
    for _ in range(2):
        assert launch("", train_diora.add_arguments, train_diora.run, arguments) == 0
        assert asked == [("1", steps) for steps in range(5000, last + 1, 1000) for _ in range(2)]
        assert f"from step {peak}" in capsys.readouterr().out
        monkeypatch.setattr(train_diora, "cluster_f1", lambda pair: pytest.fail("scored again"))


def test_a_grammar_refuses_a_text_that_is_too_short_without_its_marks(glove):
    sentences = [["the", "cat", "."]]
    guide = votes.of_trees(sentences, left_branching(sentences))
    with pytest.raises(UserError, match="3 words"):
        GrammarTeacher(sentences, guide, load_word_vectors(glove, Runtime()), 8, seed=0)
