"""Packs tasks on hosts with GPUs, so that few GPUs are stranded. See docs/gpu-packing.md."""
