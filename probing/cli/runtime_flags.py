"""The flags that say where work runs and what it may touch."""

from __future__ import annotations

import argparse
from pathlib import Path

from baselines.runtime.settings import PRECISIONS, Runtime


def add_cache_flags(parser: argparse.ArgumentParser) -> None:
    """`--cache-dir` and `--offline`."""
    group = parser.add_argument_group("cache and network")
    group.add_argument(
        "--cache-dir",
        type=Path,
        metavar="DIR",
        help="downloads and hidden states (default: $PHRASE_PROBE_CACHE, else your user cache folder)",
    )
    group.add_argument("--offline", action="store_true", help="open no connection")


def add_runtime_flags(parser: argparse.ArgumentParser) -> None:
    """The cache flags, and those of a command that runs a model."""
    add_cache_flags(parser)
    group = parser.add_argument_group("hardware")
    group.add_argument("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps (default: auto)")
    group.add_argument(
        "--precision", choices=PRECISIONS, default="float32", help="of matrix products (default: float32)"
    )
    group.add_argument(
        "--trust-remote-code", action="store_true", help="let a transformer run code that comes with it"
    )


def runtime_from(args: argparse.Namespace) -> Runtime:
    """The settings that `add_runtime_flags` collected."""
    return Runtime(args.device, args.precision, args.cache_dir, args.offline, args.trust_remote_code)
