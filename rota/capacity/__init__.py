"""Gets capacity from Ray: lists its nodes, leases their CPUs and GPUs, and asks for more nodes."""
