#!/bin/sh
# Two teams share four GPUs on a temporary cluster. One borrows the other's idle GPUs, and gives
# them back when their owner needs them. The GPUs are stand-ins, so any machine will do.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
export ROTA_HOME="$work/cluster"
trap 'rota stop --kill; rm -r "$work"' EXIT
cd "$work"

show() { printf '\n$ %s\n' "$*"; "$@"; }
wait_for_line() { until rota logs "$1" 2>/dev/null | grep -q "$2"; do sleep 0.2; done; }

rota start --cpus 8 --gpus 4
rota config apply "$here/rota.yaml"

printf '\nSpeech runs four tasks, and borrows the two GPUs that vision leaves idle.\n'
sweep=$(rota submit --project speech --preemptible --gpus 1 --array 1-4 "$here/train.py")
for task in 1 2 3 4; do wait_for_line "$sweep.$task" training; done
show rota shares

printf '\nA job that could not give a GPU back may not borrow one.\n'
waiting=$(rota submit --project speech --gpus 3 "$here/train.py")
show rota why "$waiting"
rota cancel "$waiting"

printf '\nVision needs its GPUs, so the two youngest tasks of speech save their work and wait.\n'
owner=$(rota submit --project vision --gpus 2 "$here/train.py")
wait_for_line "$owner" training
show rota jobs "$sweep" "$owner" --tasks
show rota shares

printf '\nWhen vision is done, they go on from where they were.\n'
rota cancel "$owner"
wait_for_line "$sweep.4" 'from step [1-9]'
show rota logs "$sweep.4"
show rota show "$sweep.4"
