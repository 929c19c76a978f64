"""Distil a parser from raw text: teachers vote on its trees, and one DIORA learns from the voted trees.

examples:
  phrase-probe distill --text corpus.txt --out runs/distilled
  phrase-probe distill --text conll2000 --teacher small --grammars 3 --rounds 2 --out runs/distilled

The recipe's flags set the teachers that are trained and the student; --codes and --hard-chart, the student
alone. Dev trees only choose checkpoints. The same command resumes. It prints the path of the result.
"""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from diora_model.training.recipes import DistillationPlan
from probing.cli.main import launch
from probing.cli.training import add_setting_flags, add_training_flags, training_from, with_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_training_flags(parser, "runs/distilled")
    text = "for the teachers' votes; runs may share it (default: in --out)"
    parser.add_argument("--votes", type=Path, metavar="DIR", help=text)
    group = parser.add_argument_group("voting")
    several: dict[str, Any] = {"nargs": "+", "action": "extend"}
    text = "checkpoints that vote: files, or shipped names, which stand for both models of a pair"
    group.add_argument("--teacher", dest="given", metavar="NAME|FILE", help=text, **several)
    add_setting_flags(group, {"default": DistillationPlan()})
    text = "of the teachers that are trained, in turn"
    group.add_argument("--teacher-sizes", type=int, metavar="N", help=f"the cell sizes {text}", **several)
    group.add_argument("--teacher-vectors", metavar="SPEC", help=f"the word vectors {text}", **several)
    text = "transformers, as for --model, from whose attention a teacher is trained"
    group.add_argument("--attention", metavar="MODEL", help=text, **several)
    text = "the checkpoint that the student starts from (default: the first teacher with its architecture)"
    group.add_argument("--start", metavar="NAME|FILE", help=text)


def run(args: argparse.Namespace) -> None:
    plan = with_flags(DistillationPlan(), args)
    if plan.given and args.teachers is None:
        plan = replace(plan, teachers=0)
    from diora_model.distillation.rounds import distil

    sentences, recipe, options = training_from(args)
    votes = args.votes and args.votes.expanduser()
    print(distil(sentences, recipe, plan, args.out.expanduser(), votes=votes, **options))


if __name__ == "__main__":
    raise SystemExit(launch(__doc__, add_arguments, run))
