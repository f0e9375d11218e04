"""Random calls from all that Kiln accepts, as plain numbers and words. It needs no PyTorch."""

from dataclasses import dataclass, field, replace
from itertools import islice
from random import Random
from typing import Literal, NamedTuple, TypeVar

Value = TypeVar("Value")
Layout = Literal["", "heads first", "sliced"]
"""Of q, k and v. A slice takes half of each token's memory, as of a fused projection."""


class Scale(NamedTuple):
    """The most that a call has."""

    sequences: int
    queries: int
    keys: int
    """Of a sequence."""
    elements: int
    """Of its queries, results, keys and values together."""
    flops: float


GPU = Scale(sequences=256, queries=32768, keys=131072, elements=1 << 29, flops=3e12)
CPU = Scale(sequences=16, queries=2048, keys=8192, elements=1 << 24, flops=4e9)

PAGE_ELEMENTS = 1 << 22
"""The most in a page. A mixed step has at least two, and every scale must have room for those."""

USUAL_DIMS = 64, 64, 128, 128, 128, 256
LATENT = 512
PROMPT_VARIANTS = "documents by a bound", "documents by a mask", "prefix-LM", "random blocks"


@dataclass
class Draw:
    """Each feature is off if it is 0, -1 for a window's side, or empty."""

    topology: Literal["dense", "varlen", "paged"]
    kind: str
    dtype: str
    heads: int = 1
    kv_heads: int = 1
    dim: int = 0
    v_dim: int = 0
    latent: bool = False
    page_size: int = 0
    cache: str = ""
    causal: bool = True
    left: int = -1
    right: int = -1
    variant: str = ""
    mapped: int = 0
    entries: int = 0
    block: int = 1
    list_heads: int = 1
    rope: Literal["", "neox", "interleaved"] = ""
    num_splits: int = 0
    layout: Layout = ""
    flags: list[str] = field(default_factory=list)
    """The features that have no value."""
    q_lens: list[int] = field(default_factory=list)
    kv_lens: list[int] = field(default_factory=list)

    def name(self) -> str:
        sizes = f"{len(self.q_lens)} x {_span(self.q_lens)} on {_span(self.kv_lens)}"
        dims = f"D{self.dim}" + (f"/{self.v_dim}" if self.v_dim != self.dim else "")
        heads = f"{self.heads}/{self.kv_heads} {dims}"
        return ", ".join([f"{self.kind} {sizes}", heads, *self._features().values()])

    def traits(self) -> set[str]:
        """What it may have in common with another."""
        group, dims = self.heads // self.kv_heads, (self.dim, self.v_dim)
        classes = {
            "ragged": len(set(self.kv_lens)) > 1,
            "one sequence": len(self.q_lens) == 1,
            "one KV head": self.kv_heads == 1,
            "groups of 1": group == 1,
            "groups over 16": group > 16,
            "groups of no power of 2": group.bit_count() > 1,
            "dims under 64": max(dims) < 64,
            "dims over 256": max(dims) > 256 and not self.latent,
            "dims of no multiple of 8": any(dim % 8 for dim in dims),
            "dims of no multiple of 64": any(dim % 64 for dim in dims),
            "unequal dims": self.dim != self.v_dim and not self.latent,
            "pages of 1": self.page_size == 1,
            "pages of no multiple of 8": self.page_size % 8 > 0,
            "pages over 256": self.page_size > 256,
        }
        return {self.kind, *self._features(), *(name for name, holds in classes.items() if holds)}

    def _features(self) -> dict[str, str]:
        """Each as a trait, and as the name spells it."""
        mask = "causal" if self.causal else "not causal"
        stored = self.dtype, self.cache, self.layout, "latent" * self.latent
        words = *stored, mask, self.variant, *self.flags
        valued = [
            (True, self.topology, f" by {self.page_size}" if self.page_size else ""),
            *((word, word, "") for word in words),
            (self.left >= 0, "window", f" ({self.left}, {self.right})"),
            (self.mapped, "block mask", f" of {self.mapped}"),
            (self.entries, "lists", f" of {self.list_heads} x {self.entries} x {self.block} keys"),
            (self.rope, "RoPE", f" {self.rope}"),
            (self.num_splits, "num_splits", f" {self.num_splits}"),
        ]
        return {trait: trait + value for present, trait, value in valued if present}


def _span(lengths: list[int]) -> str:
    least, most = min(lengths), max(lengths)
    return str(most) if least == most else f"({least} to {most})"


class Dice(Random):
    def some(self, chances: dict[str, float]) -> list[str]:
        return [name for name, share in chances.items() if self.chance(share)]

    def chance(self, share: float) -> bool:
        return self.random() < share

    def weighted(self, weights: dict[Value, int]) -> Value:
        return self.choices(list(weights), list(weights.values()))[0]

    def size(self, least: int, most: int) -> int:
        """Each octave is as likely as any other."""
        return min(int(least * ((most + 1) / least) ** self.random()), most)


def draw(seed: int, number: int, scale: Scale) -> Draw:
    """Only the lengths depend on the scale."""
    dice = Dice(f"{seed}/{number}")
    call = Draw(
        dice.weighted({"dense": 1, "varlen": 1, "paged": 3}),
        dice.weighted(
            {"decode": 5, "drafts": 2, "extend": 3, "prefill": 5, "mixed": 2, "cross": 1}
        ),
        dice.weighted({"bf16": 13, "fp16": 4, "fp8": 2, "fp32": 1}),
    )
    if (call.topology, call.kind) == ("dense", "mixed"):
        call.kind = "prefill"
    for choose in _heads, _cache, _visibility, _options, _arguments:
        choose(call, dice)
    # Most lengths would take too little time to tell anything, so the largest of a few is kept.
    tries = iter(lambda: _with_lengths(call, dice, scale), None)
    fitting = (each for each in tries if _load(each, scale) <= 1)
    return max(islice(fitting, 4), key=lambda each: _load(each, scale))


def _heads(call: Draw, dice: Dice) -> None:
    def dim() -> int:
        multiple = 8 * dice.size(1, 72)
        rare = dice.choice((32, 72, 80, 96, 112, 160, 192, 512))
        return dice.choices(
            (dice.choice(USUAL_DIMS), rare, multiple, dice.size(5, 576)), (12, 4, 3, 1)
        )[0]

    if dice.chance(0.1):
        call.heads = dice.choice((8, 16, 32, 64, 128, dice.size(1, 128)))
        call.latent, call.dim, call.v_dim = True, dice.choice((576, 576, LATENT)), LATENT
        return
    group = dice.choice((1, 1, 2, 4, 4, 8, 8, 16, dice.size(3, 12), dice.size(3, 71)))
    call.kv_heads = min(dice.choice((1, 2, 4, 8, 8, dice.size(3, 64))), 128 // group)
    call.heads = group * call.kv_heads
    call.dim = call.v_dim = dim()
    if dice.chance(0.12):
        call.dim, call.v_dim = dice.choice(((192, 128), (call.dim, dim())))


def _cache(call: Draw, dice: Dice) -> None:
    paged = call.topology == "paged"
    if paged:
        odd, large = dice.size(1, 64) | 1, dice.size(256, 4096)
        call.page_size = dice.choice((1, 1, 8, 16, 16, 16, 32, 64, 64, 128, 256, 2048, odd, large))
        call.page_size = min(
            call.page_size, PAGE_ELEMENTS // call.kv_heads // (call.dim + call.v_dim)
        )
    if call.dtype not in ("bf16", "fp16") or not dice.chance(0.3):
        return
    formats = {"e4m3 cache": 4, "e5m2 cache": 1, "e4m3fnuz cache": 1}
    if paged and call.latent and call.dtype == "bf16":
        if call.dim > LATENT:
            formats["V3.2 records"] = 8
        elif call.page_size % 2 == 0:  # Or the tails would be misaligned.
            formats["V4 records"] = 8
    if paged and not call.latent and call.dim == call.v_dim and call.dim % 16 == 0:
        formats |= {"FP8 by token": 2, "INT8 by token": 2, "NVFP4": 2 * (call.dim % 64 == 0)}
    call.cache = dice.weighted(formats)


def _visibility(call: Draw, dice: Dice) -> None:
    """Every query sees a key. Those of cross attention have no positions among the keys."""
    if call.kind == "cross":
        call.causal = False
    elif call.kind != "mixed" and dice.chance(0.3 if call.latent else 0.1):
        _lists(call, dice)
    else:
        call.causal = dice.chance(0.6 if call.kind == "prefill" else 0.9)
        if dice.chance(0.2):
            call.left = dice.choice((127, 1023, 4095, dice.size(1, 8192)))
            call.right = -1 if call.causal else dice.choice((call.left, dice.size(1, 1024)))
        if dice.chance(0.2):
            own = {"prefill": PROMPT_VARIANTS, "drafts": ("tree", "tree")}.get(call.kind, ())
            call.variant = dice.choice(("relative bias", *own))
        call.causal &= call.variant != "prefix-LM"
        if call.topology == "dense" and call.variant in ("documents by a mask", "random blocks"):
            call.mapped = dice.choice((0, 64, 128))


def _lists(call: Draw, dice: Dice) -> None:
    """Those of latent attention are of slots."""
    if call.latent and call.topology != "paged":
        return
    if not call.latent:
        call.block = dice.choice((1, 1, 4, 16, 64, 128, dice.size(2, 200)))
        call.list_heads = dice.choice((1, call.kv_heads))
    call.entries = max(dice.choice((512, 2048, dice.size(64, 4096))) // call.block, 1)


def _options(call: Draw, dice: Dice) -> None:
    paged, positioned = call.topology == "paged", call.kind != "cross"
    positioned &= not (call.latent and call.entries)
    chances = {
        "softcap": 0.1,
        "ALiBi": 0.08 * positioned,
        "sinks": 0.1,
        "append": 0.2 * (paged and positioned),
        "lse": 0.15,
        "batch_invariant": 0.1,
        "schedule": 0.6 * (paged and not call.entries),
        "wide table": 0.3 * paged,
    }
    call.flags = dice.some(chances)
    sees_all = call.left < 0 and not call.variant and call.kind in ("decode", "drafts", "extend")
    if "schedule" in call.flags and sees_all and dice.chance(0.25):
        call.flags.append("shared prefix")
    if positioned and not call.latent and dice.chance(0.12):
        call.rope = dice.choice(("neox", "interleaved"))
    if dice.chance(0.1):
        call.num_splits = dice.size(1, 128)


def _arguments(call: Draw, dice: Dice) -> None:
    """The forms in which the tensors come."""
    slots = call.latent and call.entries > 0
    splits = call.dim > call.v_dim and call.v_dim % 32 == 0 and call.dim % 16 == 0
    chances = {
        "scale tensors": 0.3 * (call.dtype == "fp8" or call.cache != ""),
        "FP8 result": 0.06,
        "q_tail": 0.4 * splits,
        "second pool": 0.3 * slots,
        "table rows": 0.2 * (call.topology == "paged" and not slots),
    }
    call.flags += dice.some(chances)
    # A record has a layout of its own.
    if (not call.cache or call.cache.endswith("cache")) and dice.chance(0.25):
        call.layout = dice.choice(("heads first", "sliced"))


def _with_lengths(call: Draw, dice: Dice, scale: Scale) -> Draw:
    uniform = call.topology == "dense" or call.entries or call.variant == "tree" or dice.chance(0.3)
    spread = 1 if uniform else dice.choice((2, 16, 256))

    def lengths(count: int, least: int, most: int) -> list[int]:
        longest = dice.size(least, most)
        if uniform and dice.chance(0.3):
            longest = max(1 << longest.bit_length() - 1, least)
        return [dice.size(max(longest // spread, least), longest) for _ in range(count)]

    count = dice.size(1, scale.sequences)
    if call.kind == "mixed":
        q_lens = [1] * count + lengths(dice.randint(1, 4), 17, scale.queries // 4)
    else:
        ranges = {"decode": (1, 1), "drafts": (2, 16), "extend": (17, scale.queries // 16)}
        q_lens = lengths(count, *ranges.get(call.kind, (16, scale.queries)))
    cached = [0] * count if call.kind == "prefill" else lengths(len(q_lens), 16, scale.keys)
    own = [0] * count if call.kind == "cross" else q_lens
    return replace(call, q_lens=q_lens, kv_lens=list(map(sum, zip(cached, own, strict=True))))


def _load(call: Draw, scale: Scale) -> float:
    """Its greatest share of what the scale allows, or infinity if its indices are too many."""
    queries, longest, columns = sum(call.q_lens), max(call.kv_lens), call.dim + call.v_dim
    ranked = queries * call.list_heads * longest // call.block if call.entries else 0
    table = 64 * len(call.kv_lens) * longest // (call.page_size or 16)
    if queries > scale.queries or max(ranked, table) > scale.elements // 2:
        return float("inf")
    reach = call.entries * call.block or (call.left + call.right + 2 if call.left >= 0 else longest)
    pairs = sum(q * min(kv, reach) for q, kv in zip(call.q_lens, call.kv_lens, strict=True))
    flops = 2 * call.heads * columns * pairs / (2 if call.causal and call.kind == "prefill" else 1)
    if scale is GPU and (call.dtype == "fp32" or call.v_dim < 8):
        flops *= 64  # No matrix unit takes it.
    stored = sum(call.kv_lens) + len(call.kv_lens) * call.page_size
    elements = columns * (queries * call.heads + stored * call.kv_heads)
    return max(flops / scale.flops, elements / scale.elements)
