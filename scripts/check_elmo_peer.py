"""The allennlp side of `scripts.check_elmo` and `benchmarks.elmo_speed`. It runs in allennlp's environment.

Usage: check_elmo_peer.py MODEL_FOLDER THREADS. Each line of standard input is a JSON request with
`sentences` and `batch_size`, and optionally `output` (a .npy path) and `without` (a clip to turn off).
Each is answered by a line with the seconds that it took.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from allennlp.modules.elmo import _ElmoBiLm, batch_to_ids
from allennlp.modules.lstm_cell_with_projection import LstmCellWithProjection

CLIPS = {"cell clip": "memory_cell_clip_value", "projection clip": "state_projection_clip_value"}


@torch.inference_mode()
def layers(model, sentences, batch_size):
    """(3, total words, width), from length-sorted batches that each start at zero state."""
    order = sorted(range(len(sentences)), key=lambda index: -len(sentences[index]))
    result = [None] * len(sentences)
    for start in range(0, len(order), batch_size):
        batch = order[start : start + batch_size]
        model._elmo_lstm.reset_states()
        stacked = torch.stack(model(batch_to_ids([sentences[index] for index in batch]))["activations"])
        for row, index in enumerate(batch):
            result[index] = stacked[:, row, 1 : 1 + len(sentences[index])]
    return torch.cat(result, dim=1).numpy()


def main():
    folder = Path(sys.argv[1])
    torch.set_num_threads(int(sys.argv[2]))
    model = _ElmoBiLm(str(folder / "options.json"), str(folder / "weights.hdf5")).eval()
    cells = [module for module in model.modules() if isinstance(module, LstmCellWithProjection)]
    limits = {name: getattr(cells[0], attribute) for name, attribute in CLIPS.items()}
    for line in sys.stdin:
        request = json.loads(line)
        for cell in cells:
            for name, attribute in CLIPS.items():
                setattr(cell, attribute, None if name == request.get("without") else limits[name])
        start = time.perf_counter()
        result = layers(model, request["sentences"], request["batch_size"])
        seconds = time.perf_counter() - start
        if request.get("output"):
            np.save(request["output"], result)
        print(seconds, flush=True)


if __name__ == "__main__":
    main()
