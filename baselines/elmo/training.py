"""Training ELMo as a bidirectional language model, and writing it in the official format."""

from __future__ import annotations

import json
import warnings
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from baselines.elmo.files import LSTM_LAYERS, Options, array_shapes, lstm_group, options_json
from baselines.elmo.model import SENTENCE_END, SENTENCE_START, character_cnn
from baselines.elmo.recipe import ElmoRecipe
from baselines.errors import UserError
from baselines.runtime.files import atomic_path, write_atomically
from baselines.runtime.settings import Runtime
from baselines.training import Learner, SentencesByLength, Trainer, TrainingFolder

# The sixteenths of the filters that cover 1, 2, ... 6 characters.
_FILTER_SHARES = (1, 1, 2, 4, 4, 4)
_WORDS_PER_CNN_CALL = 128
# The adaptive softmax scores rarer words than these ranks from narrower projections.
_SOFTMAX_CUTOFFS = (1000, 4000, 12_000)
_WARM_UP_STEPS = 200
_MOST_HELD_OUT, _HELD_OUT_SHARE = 1000, 0.05
_FACTS_KEY = "training"


def train_elmo(
    sentences: Iterable[Sequence[str]],
    recipe: ElmoRecipe,
    out: Path,
    *,
    text_name: str = "unnamed text",
    runtime: Runtime = Runtime(),  # noqa: B008 (it is frozen)
) -> None:
    """Train in the folder `out`, or go on with the run that is there. `find_elmo` reads the folder.

    Args:
        sentences: lists of words. Some are held out, and choose the weights by their perplexity.
        text_name: what they are, for the files' record.
    """
    folder = ElmoFolder(out)
    with folder.opened(runtime.device) as processes, torch.random.fork_rng(devices=[]):
        text = LanguageModelText(sentences, recipe)
        settings = asdict(recipe) | {"batch_size": recipe.batch_size * processes.count}
        facts = {
            "format": folder.format_version,
            "settings": settings | {"precision": runtime.precision, "text": text.fingerprint},
            "trained_on": f"{text.counts.sum():,} words in {text.size:,} sentences of {text_name}",
        }
        _ElmoTrainer(folder, processes, facts, recipe, text).run()


def options_of(recipe: ElmoRecipe) -> Options:
    """The sizes of the model that a recipe trains. Its LSTMs are not clipped."""
    channels = [recipe.filters * share // 16 for share in _FILTER_SHARES]
    channels[-1] += recipe.filters - sum(channels)
    filters = tuple(enumerate(channels, 1))
    return Options(
        16, 50, filters, "relu", recipe.highways, recipe.token_width, recipe.cell_width, None, None
    )


class ElmoNetwork(nn.Module):
    """ELMo's layers in a form that can be trained, with weights drawn from torch's random generator."""

    def __init__(self, options: Options, dropout: float = 0.0) -> None:
        super().__init__()
        self.options, self.dropout = options, nn.Dropout(dropout)
        shapes = {name: shape for name, shape in array_shapes(options).items() if not name.startswith("RNN")}
        self.cnn = nn.ParameterDict({name: _initial_array(name, shape) for name, shape in shapes.items()})
        width = options.token_width
        self.lstms = nn.ModuleDict(
            {
                lstm_group(direction, layer): nn.LSTM(width, options.cell_width, proj_size=width)
                for direction in range(2)
                for layer in range(LSTM_LAYERS)
            }
        )
        for name, weight in self.lstms.named_parameters():
            nn.init.xavier_uniform_(weight) if "weight" in name else nn.init.zeros_(weight)
            if "bias_ih" in name:
                weight.detach().chunk(4)[1].fill_(1)  # The forget gate starts open.

    def forward(self, words: np.ndarray, vocabulary: Sequence[str]) -> list[list[Tensor]]:
        """For each direction, layers 0 to 2 in its reading order, each of shape (1 + length, batch, width).

        Args:
            words: indices into `vocabulary`, of shape (batch, length). Each direction reads its mark first.
        """
        types, rows = np.unique(words.T, return_inverse=True)
        vectors = self._token_vectors([SENTENCE_START, SENTENCE_END, *(vocabulary[index] for index in types)])
        tokens = torch.as_tensor(rows.reshape(words.T.shape) + 2, device=vectors.device)
        directions = []
        for direction, reading in enumerate((tokens, tokens.flip(0))):
            marked = nn.functional.pad(reading, (0, 0, 1, 0), value=direction)
            inputs = nn.functional.embedding(marked, vectors)
            lower = self._lstm(direction, 0, inputs)
            directions.append([inputs, lower, lower + self._lstm(direction, 1, lower)])
        return directions

    def official_weights(self) -> dict[str, Tensor]:
        """The weights under the names, and in the layout, of `array_shapes`."""
        weights = {name: weight.detach() for name, weight in self.cnn.items()}
        for group, lstm in self.lstms.items():
            arrays = lstm.state_dict()
            # torch orders the gates i, f, j, o. TensorFlow has i, j, f, o, and adds 1 to f as it runs.
            i, f, j, o = torch.cat([arrays["weight_ih_l0"], arrays["weight_hh_l0"]], 1).chunk(4)
            weights[f"{group}/W_0"] = torch.cat([i, j, f, o]).T.contiguous()
            i, f, j, o = (arrays["bias_ih_l0"] + arrays["bias_hh_l0"]).chunk(4)
            weights[f"{group}/B"] = torch.cat([i, j, f - 1, o])
            weights[f"{group}/W_P_0"] = arrays["weight_hr_l0"].T.contiguous()
        return weights

    def _token_vectors(self, words: Sequence[str]) -> Tensor:
        """The character CNN's output. Words of like length are padded together."""
        order = np.argsort([len(word) for word in words], kind="stable")
        parts = np.array_split(order, -(-len(words) // _WORDS_PER_CNN_CALL))
        weights = dict(self.cnn.items())
        vectors = torch.cat(
            [character_cnn([words[i] for i in part], weights, self.options) for part in parts]
        )
        return vectors[torch.as_tensor(order.argsort(), device=vectors.device)]

    def _lstm(self, direction: int, layer: int, inputs: Tensor) -> Tensor:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "LSTM with projections is not supported with oneDNN")
            return self.lstms[lstm_group(direction, layer)](self.dropout(inputs))[0]


def _initial_array(name: str, shape: tuple[int, ...]) -> nn.Parameter:
    """One of the character CNN's arrays, drawn as the original trainer draws it."""
    if name == "char_embed" or name.startswith("CNN/W"):
        bound = 1 if name == "char_embed" else 0.05
        return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
    if len(shape) == 2:
        return nn.Parameter(torch.randn(shape) / shape[0] ** 0.5)
    return nn.Parameter(torch.full(shape, -2.0 if name.endswith("b_carry") else 0.0))


class LanguageModelText(SentencesByLength):
    """Sentences to train on, cut to the recipe's length, and some that are held out with all their copies.

    Attributes:
        held_out: arrays like those of `groups`.
        classes: each word's class in the softmax: 0 is a sentence's end, 1 any word that is too rare.
    """

    def __init__(self, sentences: Iterable[Sequence[str]], recipe: ElmoRecipe) -> None:
        longest = recipe.max_words
        super().__init__(words[i : i + longest] for words in sentences for i in range(0, len(words), longest))
        hashes = [np.array([zlib.crc32(row.astype("<i8")) for row in group]) for group in self.groups]
        distinct = np.unique(np.concatenate([[], *hashes]))
        if len(distinct) < 2:
            raise UserError("the text needs at least two different sentences, since some are held out")
        limit = distinct[min(_MOST_HELD_OUT, max(1, int(_HELD_OUT_SHARE * len(distinct))))]
        parts = [(group, keys < limit) for group, keys in zip(self.groups, hashes, strict=True)]
        self.held_out = [np.unique(group[held], axis=0) for group, held in parts if held.any()]
        self.groups = [group[~held] for group, held in parts if not held.all()]
        counts = self.counts
        commonest = np.argsort(-counts, kind="stable")[: min(recipe.vocabulary, np.count_nonzero(counts))]
        self.classes = np.ones(len(counts), dtype=np.int64)
        self.classes[commonest] = 2 + np.arange(len(commonest))


class LanguageModel(nn.Module):
    """ELMo with one softmax for the next and the previous word. `forward` gives the mean cross-entropy."""

    def __init__(self, text: LanguageModelText, recipe: ElmoRecipe) -> None:
        super().__init__()
        self._text, classes = text, int(text.classes.max()) + 1
        self.elmo = ElmoNetwork(options_of(recipe), recipe.dropout)
        cutoffs = [cutoff for cutoff in _SOFTMAX_CUTOFFS if cutoff < classes] or [classes - 1]
        self.softmax = nn.AdaptiveLogSoftmaxWithLoss(recipe.token_width, classes, cutoffs, 2, head_bias=True)

    def forward(self, words: np.ndarray) -> Tensor:
        states = torch.cat([layers[-1] for layers in self.elmo(words, self._text.vocabulary)])
        classes, end = self._text.classes[words.T], np.zeros((1, len(words)), dtype=np.int64)
        targets = torch.as_tensor(np.concatenate([classes, end, classes[::-1], end]), device=states.device)
        loss = self.softmax(self.elmo.dropout(states).flatten(0, 1), targets.flatten()).loss
        # Adam and DistributedDataParallel need every weight's gradient, even if no rare word came.
        return loss + 0 * sum(weight[0, 0] for weight in self.softmax.tail.parameters())


class ElmoFolder(TrainingFolder):
    """A run's folder. Its options and weights are those with the lowest held-out perplexity."""

    format_version = 1
    score_column, score_name, higher_is_better = "perplexity", "held-out perplexity", False

    def __init__(self, path: Path) -> None:
        self.weights, self.options = path / "weights.hdf5", path / "options.json"
        super().__init__(path, [self.weights, self.options])

    def read_facts(self, path: Path) -> Mapping[str, Any]:
        try:
            if path == self.options:
                return json.loads(path.read_bytes())[_FACTS_KEY]
            if path == self.weights:
                with h5py.File(path, "r", locking=False) as weights:
                    return json.loads(weights.attrs[_FACTS_KEY])
            with safe_open(path, framework="pt") as checkpoint:
                return json.loads(checkpoint.metadata()[_FACTS_KEY])
        except (OSError, SafetensorError, LookupError, TypeError, ValueError):
            return {}

    def write_model(self, elmo: ElmoNetwork, facts: Mapping[str, Any]) -> None:
        """Write the two files of the official format."""
        with atomic_path(self.weights) as scratch, h5py.File(scratch, "w", locking=False) as file:
            file.attrs[_FACTS_KEY] = json.dumps(facts)
            for name, array in elmo.official_weights().items():
                file.create_dataset(name, data=array.cpu().numpy(), track_times=False)
        write_atomically(self.options, json.dumps(options_json(elmo.options) | {_FACTS_KEY: facts}) + "\n")


@dataclass
class _ElmoTrainer(Trainer):
    folder: ElmoFolder
    recipe: ElmoRecipe
    text: LanguageModelText

    def start(self, saved: Mapping[str, Tensor], done: int) -> None:
        recipe, processes = self.recipe, self.processes
        torch.manual_seed(recipe.seed)
        self.model = LanguageModel(self.text, recipe).to(processes.device)
        weights = dict(self.model.named_parameters())
        adam = torch.optim.AdamW(
            weights.values(), betas=(0.9, 0.98), weight_decay=recipe.weight_decay, fused=True
        )
        self.learner = Learner(self.model, weights, adam, recipe.clip, processes)
        if saved:
            self.learner.restore(saved)
        batches = self.text.shuffled(lambda length: self._sentences(length) * processes.count, recipe.seed)
        self.batches = islice(batches, done, None)

    def step(self, step: int) -> Tensor:
        recipe, processes = self.recipe, self.processes
        # The rate rises at first, and falls to 0 over the second half of the steps.
        warm_up = min(_WARM_UP_STEPS, recipe.steps / 10)
        share = min(1, step / warm_up, 2 * (recipe.steps + 1 - step) / recipe.steps)
        self.learner.optimiser.param_groups[0]["lr"] = share * recipe.learning_rate
        # Dropout is seeded by the step, so that a resumed run equals one that never stopped.
        torch.manual_seed(int(np.random.default_rng([recipe.seed, step, processes.rank]).integers(2**63)))
        return self.learner.step(next(self.batches)[processes.rank :: processes.count])

    @torch.no_grad()
    def score(self) -> float:
        self.model.eval()
        batches = []
        for group in self.text.held_out:
            size = self._sentences(group.shape[1])
            batches += [group[start : start + size] for start in range(0, len(group), size)]
        losses = [float(self.model(words)) for words in batches]
        self.model.train()
        return float(np.exp(np.average(losses, weights=[words.size + len(words) for words in batches])))

    def save(self, facts: Mapping[str, Any], is_best: bool) -> None:
        if is_best:
            self.folder.write_model(self.model.elmo, facts)
        state = {name: tensor.detach().cpu().contiguous() for name, tensor in self.learner.state().items()}
        write_atomically(self.folder.last, save(state, {_FACTS_KEY: json.dumps(facts)}))

    def _sentences(self, length: int) -> int:
        """How many sentences of that length make a batch."""
        return max(1, self.recipe.batch_size // (length + 1))
