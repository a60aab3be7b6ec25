"""Recognising and reporting a lack of memory, disk space, files or processes."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from tunefork.tuner.errors import DeviceError

OUT_OF_MEMORY = (
    "the host is out of memory; free some, raise its limit (ulimit -v, or the job's), lower "
    "TUNEFORK_COMPILERS, or use smaller arrays"
)
_SHORTAGES = {
    r"No space left on device|Dis[kc] quota exceeded": (
        "a disk or a quota is full; free some space, or point TMPDIR and TUNEFORK_CACHE at folders "
        "that have some"
    ),
    r"File too large|File size limit exceeded|SIGXFSZ": (
        "a file is over the limit on file sizes; raise it with ulimit -f"
    ),
    r"Too many open files": (
        "too many files are open; raise the limit with ulimit -n, or lower TUNEFORK_COMPILERS"
    ),
    r"(?:fork|spawn|Errno \d+\]).*Resource temporarily unavailable": (
        "no more processes can start; raise the limit with ulimit -u, or lower TUNEFORK_COMPILERS"
    ),
    r"\bMemoryError|Cannot allocate memory|virtual memory exhausted|OUT_OF_HOST_MEMORY"
    r"|(?:LLVM ERROR|cc1\w*): out of memory|NVRTC_ERROR_OUT_OF_MEMORY": OUT_OF_MEMORY,
}
_QUOTED_SOURCE = re.compile(r"^ *\d* \|.*|#error.*", re.MULTILINE)


def shortage(message: str) -> str | None:
    """The cause and the cure, if an error message reports a shortage."""
    text = _QUOTED_SOURCE.sub("", message)
    return next((cure for symptom, cure in _SHORTAGES.items() if re.search(symptom, text)), None)


def describe_error(error: OSError | MemoryError) -> str:
    kind = "MemoryError: " if isinstance(error, MemoryError) else ""
    return f"{kind}{error}".removesuffix(": ")


@contextmanager
def system_errors() -> Iterator[None]:
    """Turn a refusal by the operating system into a `DeviceError`."""
    try:
        yield
    except (OSError, MemoryError) as error:
        message = describe_error(error)
        cause = shortage(message) or "the operating system refused a request"
        raise DeviceError(f"{cause} ({message})") from error
    except RuntimeError as error:
        if "can't start new thread" not in str(error):
            raise
        raise DeviceError(
            "cannot start a thread; raise the limit on memory or on processes (ulimit -v, "
            "ulimit -u), or lower TUNEFORK_COMPILERS"
        ) from error
