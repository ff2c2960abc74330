#!/bin/sh
# Trains a network with six settings. The tasks with the widest network pass their memory limit,
# so the script raises the limit and runs those tasks again.
set -eu
job=$(rota submit --memory 300M --sweep lr=0.02,0.3 --sweep width=4,16,128 \
    "$(dirname "$0")/train.py" --lr '{lr}' --width '{width}')
rota wait "$job" || true
rota jobs "$job" --tasks

rota alter "$job" --memory 1G
rota requeue "$job" --failed
rota wait "$job"
rota results "$job"
echo "the best: $(rota logs "$job" | grep -v '^rota:' | sort -r | head -n 1)"
