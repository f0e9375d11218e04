"""transformers' paged cache, whose layout depends on the version, as Kiln's pools and tables."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor


@dataclass
class Group:
    """Layers that share a block table.

    Those with a window keep a ring for each request: key p is in its slot p % `ring`.
    """

    allocator: Any
    pools: dict[int, tuple[Tensor, Tensor]]
    """K and V of each layer, `[pages, page_size, Hkv, D]`, with a page for each block."""
    page_size: int
    window: int | None

    def __post_init__(self) -> None:
        if self.window is not None:
            # A ring of whole pages, which takes no more of them, can be put in order by its table.
            self.allocator.sliding_window = self.window + -self.window % self.page_size

    def blocks(self, request: str, past: int, stored: int) -> tuple[list[int], int]:
        """Of a request's first `stored` keys, the blocks that a query at `past` or later may see.

        Also gives how many keys they hold.
        """
        blocks, end = self.allocator.block_table[request], -(-stored // self.page_size)
        if self.window is None:
            return blocks[:end], stored
        start = max(0, past - self.window + 1) // self.page_size
        ring = self.allocator.sliding_window // self.page_size
        return [blocks[page % ring] for page in range(start, end)], stored - start * self.page_size


def take_over(cache: Any) -> list[Group]:
    """Has the cache number its slots as Kiln does. It may be called again.

    The groups are in the order of a step's `write_index`. A cache of MLA's latents has none.
    """
    if hasattr(cache, "cache_allocators"):
        allocators = cache.cache_allocators.values()
        if not all(hasattr(each, "_kv_page_views") for each in allocators):
            return []
        return [_interleaved(cache, each) for each in allocators]

    size, allocators = cache.block_size, cache.group_cache_managers
    groups = [Group(each, {}, size, _window(cache, each)) for each in allocators]
    for layer, (group, place) in cache.layer_index_to_group_indices.items():
        k, v = cache.key_cache[place], cache.value_cache[place]
        groups[group].pools[layer] = k.unflatten(0, (-1, size)), v.unflatten(0, (-1, size))
    return groups


def _interleaved(cache: Any, allocator: Any) -> Group:
    """In the newer versions, a block holds a page of K and one of V for each layer."""
    step = 2 * len(allocator.layer_indices)
    pools = {layer: (k[::step], v[::step]) for layer, (k, v) in allocator._kv_page_views.items()}
    allocator.block_physical_stride, allocator.write_trash_index = allocator.tokens_per_page, -1
    return Group(allocator, pools, allocator.tokens_per_page, _window(cache, allocator))


def _window(cache: Any, allocator: Any) -> int | None:
    return cache.config.sliding_window if hasattr(allocator, "sliding_window") else None
