"""Search a recorded space with no device, then let a model look for better configurations."""

from importlib.resources import files

import tunefork

recording = tunefork.load(files("tunefork") / "recordings" / "gemm_H200.json.gz")
searched = tunefork.tune(recording, searcher="random", budget=60, seed=1)
refined = tunefork.tune(recording, previous=searched, model="mlp", top=10, seed=1)

for chosen in refined.model.predictions:
    print(f"predicted {chosen.predicted:.4f} ms, measured {chosen.measured:.4f} ms")
print(
    f"search {searched.best.time_ms}, model {refined.best.time_ms}, best {recording.best.time_ms}"
)
