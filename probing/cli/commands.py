"""The commands, grouped by the job that they serve, and the layout of their help."""

from __future__ import annotations

import argparse
from typing import NamedTuple


class Command(NamedTuple):
    """A module of `probing`, as the help presents it.

    Attributes:
        common: the flags that its help shows first, separated by spaces.
        resumes: whether it carries on from where it was interrupted.
    """

    summary: str
    common: str = ""
    resumes: bool = False


JOBS = {
    "Compare models": {
        "compare": Command(
            "run the whole comparison and write every table",
            "--quick --dry-run --data --model --out --device",
            resumes=True,
        ),
        "suite": Command(
            "run the seven-task benchmark and write the leaderboard",
            "--model --task --data --out --quick --dry-run --device",
            resumes=True,
        ),
        "run": Command(
            "evaluate chosen variants",
            "--encoder --model --pool --layer --method --data --out --dry-run --device",
            resumes=True,
        ),
        "tables": Command("rebuild the tables and the report from stored records", "--out"),
        "export": Command(
            "write span vectors with their index", "--encoder --model --subwords --pool --layer --data --out"
        ),
    },
    "Label or tag phrases": {
        "fit": Command(
            "fit a classifier of labelled phrases; with --find, a tagger",
            "--data --out --find --example --columns --model --test",
        ),
        "predict": Command("label phrases with a classifier", "--out --min-probability --score --columns"),
        "tag": Command(
            "find and label the phrases of raw text", "--out --to --min-probability --score --columns"
        ),
    },
    "Match names": {
        "match": Command(
            "match names to a dictionary, or find the duplicates in a list",
            "--among --out --min-probability --top --score --columns --among-columns",
        ),
        "nearest": Command("list the phrases that are nearest to one", "--among --top --columns --model"),
        "embed": Command("write a vector for each phrase of a file", "--out --columns --model"),
    },
    "Train and parse": {
        "train": Command(
            "train DIORA", "--text --out --recipe --steps --codes --word-vectors --device", resumes=True
        ),
        "train-elmo": Command("train an ELMo", "--text --out --steps --device", resumes=True),
        "distill": Command(
            "distil a parser from teachers' votes on raw text",
            "--text --out --teacher --attention --student-steps --device",
            resumes=True,
        ),
        "ablate": Command(
            "run the paper's DIORA ablations", "--ablation --text --steps --seeds --out", resumes=True
        ),
        "parse": Command("parse text into labelled trees", "--tokenized --checkpoint"),
        "score": Command("bracket F1 of a parser's trees", "--convention --json"),
    },
    "Inspect": {
        "data": Command("show how a corpus was read", "--json --split --format --columns"),
        "cache": Command("show or clear the cache"),
    },
}
COMMANDS = {name: command for commands in JOBS.values() for name, command in commands.items()}


def overview() -> str:
    """The text of `phrase-probe --help`."""
    lines = ["usage: phrase-probe COMMAND [--help] ..."]
    for job, commands in JOBS.items():
        lines += ["", f"{job}:", *(f"  {name:<12}{command.summary}" for name, command in commands.items())]
    return "\n".join(lines)


def arrange_help(parser: argparse.ArgumentParser, command: Command) -> None:
    """Put the command's common flags before the others, and keep all flags out of its usage line."""
    # argparse has no public way to list its groups, or to move a flag between them.
    positionals, *groups = parser._action_groups
    common = parser.add_argument_group("common flags")
    for flag in command.common.split():
        action = parser._option_string_actions[flag]
        next(group for group in groups if action in group._group_actions)._group_actions.remove(action)
        common._group_actions.append(action)
    parser._action_groups = [positionals, common, *groups]

    layout = argparse.HelpFormatter(parser.prog)
    layout.add_usage(None, [a for a in parser._actions if a.required or not a.option_strings], [], "")
    parser.usage = f"{layout.format_help().strip()} [FLAG ...]"
