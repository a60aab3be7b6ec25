"""The folder that keeps binaries, and the drivers' own caches, between runs."""

import logging
import os
import tempfile
from pathlib import Path

import platformdirs

logger = logging.getLogger(__name__)

_reported: set[str] = set()
"""The unusable folders. Each is reported once, though every run looks for it."""


def persistent_folder() -> Path | None:
    root = os.environ.get("TUNEFORK_CACHE", "").strip() or platformdirs.user_cache_dir("tunefork")
    try:
        # A folder of our own, so that evicting never touches the user's files.
        return writable(Path(root, "tunefork-builds-1").expanduser().absolute())
    except (OSError, RuntimeError) as error:  # the latter, for a user with no home
        if root not in _reported:
            _reported.add(root)
            logger.warning("binaries will not be kept in %s: %s", root, error)
        return None


def writable(folder: Path) -> Path:
    """Create it if need be, and raise an `OSError` unless files can be made in it."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()
    return folder
