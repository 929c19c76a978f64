#!/usr/bin/env bash
# The CUDA tests and the GPU benchmarks, in the active environment. They need no network.
set -euo pipefail
cd "$(dirname "$0")/.."
export HF_HUB_OFFLINE=1

# The benchmark goes first: without a GPU it says so, where the tests would only skip.
for precision in float32 tf32 bfloat16; do
  python -m benchmarks.device_speed --device cuda --precision "$precision"
done
python -m pytest -m cuda
