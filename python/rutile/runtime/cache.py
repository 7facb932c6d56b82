"""What other caches, such as PyTorch's, need to know of Rutile, and folders for the files that libraries keep.

Rutile's own entries never pass through a manager.
"""

import base64
import json
import os
import tempfile
from pathlib import Path

from rutile import _rutile

__all__ = ["CacheManager", "FileCacheManager", "get_cache_manager", "triton_key"]


def triton_key() -> str:
    """A text that changes whenever the compiler does."""
    return f"rutile-{_rutile.__version__}-{_rutile.BUILD}"


class CacheManager:
    """The base of what `TRITON_CACHE_MANAGER` names."""


class FileCacheManager(CacheManager):
    """Files under one key, in a folder of `knobs.cache.dir`."""

    def __init__(self, key: str, override: bool = False, dump: bool = False) -> None:
        from rutile import knobs

        root = knobs.cache.dump_dir if dump else knobs.cache.override_dir if override else knobs.cache.dir
        self.key, self.cache_dir = key, os.path.join(root, key)
        self.lock_path = self._make_path("lock")
        os.makedirs(self.cache_dir, mode=0o700, exist_ok=True)

    def _make_path(self, filename: str) -> str:
        return os.path.join(self.cache_dir, filename)

    def has_file(self, filename: str) -> bool:
        return os.path.exists(self._make_path(filename))

    def get_file(self, filename: str) -> str | None:
        return self._make_path(filename) if self.has_file(filename) else None

    def put(self, data: object, filename: str, binary: bool = True) -> str:
        with tempfile.NamedTemporaryFile(dir=self.cache_dir, delete=False) as file:
            file.write(data if isinstance(data, bytes) else str(data).encode())
        os.replace(file.name, self._make_path(filename))
        return self._make_path(filename)

    def get_group(self, filename: str) -> dict[str, str] | None:
        listing = self.get_file(f"{filename}.group")
        if listing is None:
            return None
        return {name: path for name, path in json.loads(Path(listing).read_bytes()).items() if os.path.exists(path)}

    def put_group(self, filename: str, group: dict[str, str]) -> str:
        return self.put(json.dumps(group), f"{filename}.group")


def _base32(key: str) -> str:
    return base64.b32encode(bytes.fromhex(key)).decode().rstrip("=")


def get_cache_manager(key: str) -> FileCacheManager:
    """`key` is in hexadecimal."""
    return FileCacheManager(_base32(key))
