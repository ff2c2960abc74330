"""Starts and stops Ray and rota's actors, and backs up and restores a cluster."""
