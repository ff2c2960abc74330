"""Trains a small network to tell two spirals apart, and prints its accuracy on unseen points."""

import argparse

import numpy as np

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--lr", type=float, required=True)
parser.add_argument("--width", type=int, required=True)
options = parser.parse_args()
random = np.random.default_rng(0)


def spirals(count):
    side, radius = random.integers(2, size=count), random.uniform(0.1, 1, count)
    angle = 8 * radius + np.pi * side + random.normal(0, 0.3, count)
    return np.stack([radius * np.cos(angle), radius * np.sin(angle), np.ones(count)], 1), side


inner = random.normal(0, 4, (3, options.width))
outer = np.zeros(options.width)
for _ in range(3000):
    points, sides = spirals(64)
    hidden = np.tanh(points @ inner)
    error = (0.5 + 0.5 * np.tanh(hidden @ outer / 2) - sides) / len(sides)
    inner -= options.lr * points.T @ (np.outer(error, outer) * (1 - hidden**2))
    outer -= options.lr * hidden.T @ error

# Testing all points at once takes memory in proportion to the network's width.
points, sides = spirals(300_000)
accuracy = np.mean((np.tanh(points @ inner) @ outer > 0) == sides)
print(f"{accuracy:.3f} with lr={options.lr} width={options.width}")
