"""Opening a file of results, whoever wrote it."""

import gzip
import json
from os import PathLike
from pathlib import Path

from tunefork.tuner.formats import saved
from tunefork.tuner.measurement import Measurement, Status
from tunefork.tuner.result import Result
from tunefork.tuner.space import Space


def load(path: str | PathLike[str], name: str | None = None) -> Result:
    data = Path(path).read_bytes()
    data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    if saved.FORMAT.encode() in data[:100]:
        return saved.decode(data)[-1]
    cache = json.loads(data)
    measurements = []
    for entry in cache["cache"].values():
        config = {key: entry[key] for key in cache["tune_params_keys"]}
        time = entry["time"]
        if isinstance(time, str):
            measurements.append(Measurement(config, Status.LAUNCH_ERROR, message=time))
        else:
            measurements.append(Measurement(config, Status.OK, time, time))
    space = Space.from_configurations([m.config for m in measurements])
    return Result(cache["kernel_name"], space, measurements, cache["device_name"])
