"""Gets a command its codec, with the settings that suit a process of its own."""

import ctypes
import gc
import os
import platform

import vcnac

KERNELS_KEPT = 192
"""oneDNN compiles kernels for each length of chunk, and would keep a thousand: 250 MiB over a folder."""

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # From glibc's malloc.h.


def load_codec(model: str | None, device: str | None) -> "vcnac.Codec":
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, str(KERNELS_KEPT))
    _reuse_freed_memory()
    # The garbage collector would walk PyTorch's objects many times on import, and again at exit.
    gc.disable()
    try:
        return vcnac.load(model, device=device)
    finally:
        gc.freeze()
        gc.enable()


def _reuse_freed_memory() -> None:
    """By default glibc gives each thread a heap that creeps up, and returns pages that are soon wanted."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 256 * 2**20)
