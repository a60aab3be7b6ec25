"""Compare searchers on a synthetic landscape. It needs no device and no recording."""

import math

import tunefork


def rippled_bowl(x, y, z):
    return 1 + sum((v - 3) ** 2 / 50 + math.sin(v - 3) ** 2 for v in (x, y, z))


space = tunefork.Space({name: range(-8, 9) for name in "xyz"}, ["x + y + z <= 16"])
comparison = tunefork.compare(
    tunefork.Function(rippled_bowl, space),
    ["random", "annealing", "pso:swarm_size=8|16"],
    budget=100,
    repeats=20,
)
print(comparison)
