import subprocess
import sys

import pytest

from diora_model import DioraEncoder
from diora_model.checkpoint import read_checkpoint
from diora_model.encoder import SHIPPED
from diora_model.training.recipes import RECIPES

PAIR = [SHIPPED / "diora.safetensors", SHIPPED / "diora-cb.safetensors"]


def test_the_pair_was_trained_alike_by_the_fast_recipe():
    plain, coded = (read_checkpoint(path).training["settings"] for path in PAIR)
    assert {name for name in plain if plain[name] != coded[name]} <= {"codes", "seed"}
    assert (plain["codes"], coded["codes"]) == (0, 70)
    assert {name for name, value in RECIPES["fast"].flat().items() if plain[name] != value} <= {
        "seed",
        "word_vectors",
    }
    assert all(path.stat().st_size < 10_000_000 for path in PAIR)


@pytest.mark.parametrize("kind", ["diora", "diora-cb"])
def test_a_plain_sentence_gets_its_phrases(kind):
    (tree,) = DioraEncoder(kind=kind).trees(
        [["The", "company", "sold", "its", "stake", "in", "the", "bank", "."]]
    )
    assert {(0, 2), (5, 8), (6, 8), (0, 8)} <= set(tree)


@pytest.mark.heavy
def test_the_longest_sentence_allowed_takes_under_4_gb():
    code = (
        "import resource, diora_model\n"
        "words = ['word'] * diora_model.MAX_WORDS\n"
        "assert diora_model.DioraEncoder().encode([words], [[(3, 200)]]).isfinite().all()\n"
        "print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"
    )
    unit = 1 if sys.platform == "darwin" else 1024
    assert unit * int(subprocess.check_output([sys.executable, "-c", code])) < 4e9
