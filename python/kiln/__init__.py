"""Attention kernels, written at run time for the chip in hand, on any DLPack tensors."""

import importlib
from typing import TYPE_CHECKING

from kiln import _core
from kiln._attention import (
    Options,
    attention,
    attention_paged,
    attention_varlen,
    block_mask,
    merge,
    quantize,
    schedule,
    write_cache,
)
from kiln._block_mask import BlockMask
from kiln._error import Error
from kiln._kernel import Binary, Kernel, Shape, Stats, get_kernel, stats
from kiln._prewarm import PrewarmReport, get_kernel_async, prewarm
from kiln._schedule import Schedule
from kiln._variant import Variant

__version__ = _core.version()

__all__ = [
    "Binary",
    "BlockMask",
    "Error",
    "Kernel",
    "Options",
    "PrewarmReport",
    "Schedule",
    "Shape",
    "Stats",
    "Variant",
    "attention",
    "attention_paged",
    "attention_varlen",
    "block_mask",
    "get_kernel",
    "get_kernel_async",
    "merge",
    "prewarm",
    "quantize",
    "schedule",
    "stats",
    "write_cache",
]

# These import PyTorch, so each waits until it is used.
if TYPE_CHECKING:
    from kiln import flash_attn as flash_attn
    from kiln import flash_attn_interface as flash_attn_interface
    from kiln import flash_mla as flash_mla
    from kiln import records as records
    from kiln import transformers as transformers
else:

    def __getattr__(name: str) -> object:
        if name in ("flash_attn", "flash_attn_interface", "flash_mla", "records", "transformers"):
            return importlib.import_module(f"kiln.{name}")
        raise AttributeError(f"module 'kiln' has no attribute {name!r}")
