"""Replays workloads through the real state machine and policies, on a virtual clock."""
