"""The trade-off between time and energy of the built-in gemm. It needs an NVIDIA GPU.

pip install '.[energy]'
python examples/energy/gemm.py
"""

import tunefork

problem = tunefork.kernels.gemm(4096, 4096, 4096, space="fast")
settings = {"observers": [tunefork.Energy()], "objective": ["time_ms", "energy_j"]}
result = tunefork.tune(problem, budget=80, seed=0, final=tunefork.Final(finalists=6), **settings)

print(f"The Pareto front on {result.device}, after {result.seconds:.0f} s:")
for point in result.pareto:
    energy_j, power_w = point.metrics["energy_j"], point.metrics["power_w"]
    print(f"{point.time_ms:7.3f} ms {energy_j:7.3f} J {power_w:5.0f} W  {point.config}")

fastest, most_frugal = result.pareto[0], result.pareto[-1]
if most_frugal == fastest:
    print("There is no trade-off: the fastest configuration also uses the least energy.")
else:
    saving = 1 - most_frugal.metrics["energy_j"] / fastest.metrics["energy_j"]
    slowdown = most_frugal.time_ms / fastest.time_ms - 1
    print(f"The most frugal saves {saving:.1%} of the energy, and takes {slowdown:.1%} longer.")

# Independent runs, each in a new worker, show how far a reading can be trusted.
pair = [fastest.config, next(m.config for m in (most_frugal, result.ranking[1]) if m != fastest)]
repeats = [result, *(tunefork.tune(problem, initial=pair, budget=2, **settings) for _ in range(3))]
for config in pair:
    readings = [m.metrics["energy_j"] for r in repeats for m in r.finalists if m.config == config]
    spread = max(readings) / min(readings) - 1
    print(f"{len(readings)} readings of {min(readings):.3f} J or more differ by {spread:.1%}")
