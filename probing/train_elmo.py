"""Train an ELMo: a bidirectional language model, written in the official format.

examples:
  phrase-probe train-elmo --text corpus.txt --out runs/elmo --steps 5000
  phrase-probe run --encoder elmo --elmo runs/elmo

The folder gets options.json and weights.hdf5, which allennlp reads too, last.safetensors and log.csv.
The same command resumes a stopped run.
"""

from __future__ import annotations

import argparse

from baselines.elmo.recipe import ElmoRecipe
from probing.cli.flags import add_data_flags, add_runtime_flags, runtime_from
from probing.cli.main import launch
from probing.cli.training import add_setting_flags, add_text_flags, text_from, with_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_text_flags(parser, "runs/elmo", "read no treebank, so leave none of its sentences out of the text")
    parser.add_argument("--keep-repeats", action="store_true", help="train on every copy of a sentence")
    add_setting_flags(parser.add_argument_group("recipe"), {"default": ElmoRecipe()})
    add_data_flags(parser)
    add_runtime_flags(parser)


def run(args: argparse.Namespace) -> None:
    recipe, runtime = with_flags(ElmoRecipe(), args), runtime_from(args)
    from baselines.elmo.training import ElmoFolder, train_elmo

    out = args.out.expanduser()
    ElmoFolder(out).check()
    sentences, text_name, _ = text_from(args, runtime, repeats=args.keep_repeats)
    train_elmo(sentences, recipe, out, text_name=text_name, runtime=runtime)


if __name__ == "__main__":
    raise SystemExit(launch(__doc__, add_arguments, run))
