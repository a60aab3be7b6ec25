"""Working on a Ray cluster. Importing this package takes Ray, which is an optional extra."""

from importlib.util import find_spec

from tunefork.tuner.errors import InputError

if not find_spec("ray"):
    raise InputError("running on Ray takes an extra; in a clone of tunefork: pip install '.[ray]'")
