"""Put a training run into the package as ELMo-mini, or carry on with that run from the package.

  python -m scripts.pack_elmo pack runs/mini
  python -m scripts.pack_elmo unpack runs/mini --text TEXT   # then the model card's command resumes

The package has the last step's weights and softmax in half precision, and not Adam's moments. Unpacking
estimates those from the gradients of the run's last batches.
"""

from __future__ import annotations

import argparse
import json
from dataclasses import fields
from itertools import islice
from pathlib import Path

import h5py
import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from baselines.elmo import MINI_FOLDER
from baselines.elmo.files import options_json
from baselines.elmo.recipe import ElmoRecipe
from baselines.elmo.training import ElmoFolder, ElmoNetwork, LanguageModel, LanguageModelText, options_of
from baselines.runtime.settings import Runtime
from baselines.training import Learner, LogRow, Processes
from probing.cli.main import parse_flags
from probing.cli.training import text_from
from probing.train_elmo import add_arguments

SOFTMAX = Path(__file__).with_name("mini-softmax.safetensors")
BATCHES_FOR_MOMENTS = 100


def recipe_of(facts: dict) -> ElmoRecipe:
    return ElmoRecipe(**{field.name: facts["settings"][field.name] for field in fields(ElmoRecipe)})


def under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def pack(run: ElmoFolder) -> None:
    facts, state = dict(run.read_facts(run.last)), load_file(run.last)
    network = ElmoNetwork(options_of(recipe_of(facts)))
    network.load_state_dict(under("weights.elmo.", state))
    MINI_FOLDER.mkdir(exist_ok=True)
    with h5py.File(MINI_FOLDER / "weights.hdf5", "w") as file:
        for name, array in network.official_weights().items():
            file.create_dataset(name, data=array.half().numpy(), track_times=False)
    options = options_json(network.options) | {"training": facts}
    (MINI_FOLDER / "options.json").write_text(json.dumps(options) + "\n")
    save_file({name: array.half() for name, array in under("weights.softmax.", state).items()}, SOFTMAX)


@torch.no_grad()
def load_official(network: ElmoNetwork, file: h5py.File) -> None:
    """The inverse of `official_weights`."""
    arrays = {name: torch.from_numpy(np.float32(file[name])) for name in network.official_weights()}
    for name, weight in network.cnn.items():
        weight.copy_(arrays[name])
    for group, lstm in network.lstms.items():
        i, j, f, o = arrays[f"{group}/W_0"].T.chunk(4)
        from_input, from_state = torch.cat([i, f, j, o]).chunk(2, dim=1)
        i, j, f, o = arrays[f"{group}/B"].chunk(4)
        bias, projection = torch.cat([i, f + 1, j, o]) / 2, arrays[f"{group}/W_P_0"].T
        weights = {"weight_ih": from_input, "weight_hh": from_state, "weight_hr": projection}
        weights |= {"bias_ih": bias, "bias_hh": bias}
        lstm.load_state_dict({f"{name}_l0": weight for name, weight in weights.items()})


def unpack(run: ElmoFolder, text_folder: str) -> None:
    facts = json.loads((MINI_FOLDER / "options.json").read_text())["training"]
    recipe, done = recipe_of(facts), facts["history"][-1][0]
    add_arguments(parser := argparse.ArgumentParser())
    sentences, _, _ = text_from(parse_flags(parser, ["--text", text_folder]), Runtime(), repeats=True)
    text = LanguageModelText(sentences, recipe)
    if text.fingerprint != facts["settings"]["text"]:
        raise SystemExit(f"{text_folder} is not the text that ELMo-mini was trained on")
    model = LanguageModel(text, recipe)
    model.softmax.load_state_dict(load_file(SOFTMAX))
    with h5py.File(MINI_FOLDER / "weights.hdf5") as file:
        load_official(model.elmo, file)
    weights = dict(model.named_parameters())
    adam = torch.optim.AdamW(weights.values(), lr=0, betas=(0.9, 0.98), fused=True)
    learner = Learner(model, weights, adam, recipe.clip, Processes(torch.device("cpu")))
    batches = text.shuffled(lambda length: max(1, recipe.batch_size // (length + 1)), recipe.seed)
    for words in islice(batches, max(0, done - BATCHES_FOR_MOMENTS), done):
        learner.step(words)
    run.path.mkdir(parents=True)
    run.write_model(model.elmo, facts)
    state = {name: tensor.detach() for name, tensor in learner.state().items()}
    save_file(state, run.last, {"training": json.dumps(facts)})
    run.write_log([LogRow(*row) for row in facts["history"]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["pack", "unpack"])
    parser.add_argument("run", type=Path)
    parser.add_argument("--text", help="what scripts.elmo_text wrote")
    args = parser.parse_args()
    pack(ElmoFolder(args.run)) if args.action == "pack" else unpack(ElmoFolder(args.run), args.text)


if __name__ == "__main__":
    main()
