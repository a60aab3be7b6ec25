"""Reading JSON that names its `format` and `version`, as tunefork's own files do."""

from pathlib import Path
from typing import TypeVar

import msgspec

from tunefork.tuner.errors import InputError

T = TypeVar("T")

MAX_BYTES = 64 << 20


class Header(msgspec.Struct):
    format: str = ""
    version: int = 0


def require_version(version: int, latest: int) -> None:
    if not 1 <= version <= latest:
        known = f"1 to {latest}" if latest > 1 else "1"
        advice = "; upgrade tunefork" if version > latest else ""
        raise InputError(
            f"it has format version {version}, and this tunefork reads {known}{advice}"
        )


def read_versioned(path: Path, model: type[T], latest: Header, other_format: str) -> T:
    """Decode a file of up to the `latest` version. `other_format` is the error for any other."""
    try:
        with path.open("rb") as file:
            if len(data := file.read(MAX_BYTES + 1)) > MAX_BYTES:
                raise InputError(f"it is larger than the limit of {MAX_BYTES >> 20} MiB")
        if not (text := data.decode("utf-8-sig")).strip():
            raise InputError("it is empty")
        header = msgspec.json.decode(text, type=Header)
        if header.format != latest.format:
            raise InputError(other_format)
        require_version(header.version, latest.version)
        return msgspec.json.decode(text, type=model)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except (InputError, msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from error
