"""Which keys a query sees, as the options of Kiln's calls.

No text here depends on where a sequence starts, but for a whole number of chunks, so a step may
leave out the keys that are behind every query's reach.
"""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

import kiln


class Reach(NamedTuple):
    """How far the queries of a layer see."""

    causal: bool
    window: int
    """The keys seen before a query's own, or -1 for all."""
    chunk: int
    """If not 0, a query sees only its own chunk of this many tokens."""


@dataclass(frozen=True)
class Drafts:
    """Speculative tokens that branch, and so lie at other indices than their positions.

    They follow a prefix that every query sees. In the texts, `draft` counts keys from its end.
    """

    prefix: str
    sees: str
    query_depth: str
    """How many positions the query is past the prefix."""
    key_depth: str
    values: dict[str, int | Tensor]


def tree(sees: Tensor) -> Drafts:
    """The queries are the nodes of a tree, parents first. `sees [B, n, n]` shows each one its
    ancestors and itself."""
    return Drafts(
        prefix="(kv_len - q_len)",
        sees="sees[b][q_idx][draft]",
        query_depth="(path[b][q_idx] - 1)",
        key_depth="(path[b][draft] - 1)",
        values={"sees": sees, "path": sees.sum(-1)},
    )


def branches(stride: Tensor, depth: int) -> Drafts:
    """Each query is the tip of a chain of `depth + 1` keys. The chains start `stride [B]` apart."""
    own = "(draft - q_idx * stride[b])"
    return Drafts(
        prefix="(kv_len - 1 - depth - (q_len - 1) * stride[b])",
        sees=f"0 <= {own} && {own} <= depth",
        query_depth="depth",
        key_depth=own,
        values={"stride": stride, "depth": depth},
    )


def options(reach: Reach, drafts: Drafts | None, ahead: Tensor | None) -> kiln.Options:
    """`ahead [Tq]` is how many later keys each query sees: the rest of the image that it is in."""
    causal, window, chunk = reach
    if not causal:
        return {"window": (window, window)}
    if drafts:
        return {"causal": True, "variant": _among(drafts, reach)}
    if ahead is not None:
        variant = kiln.Variant(last_key="q_pos + ahead[q_start + q_idx]", ahead=ahead)
        return {"window": (window, -1), "variant": variant}
    if chunk:
        variant = kiln.Variant(first_key="q_pos / chunk * chunk", chunk=chunk)
        return {"causal": True, "variant": variant}
    return {"causal": True, "window": (window, -1)}


def _among(drafts: Drafts, reach: Reach) -> kiln.Variant:
    sees, values, first = drafts.sees, drafts.values, None
    position = f"({drafts.prefix} + {drafts.query_depth})"
    if reach.chunk:
        first, values = f"{position} / chunk * chunk", values | {"chunk": reach.chunk}
    elif reach.window >= 0:
        first, values = f"{position} - window", values | {"window": reach.window}
    if first:
        # As a bound it is right for the prefix alone: a draft's index may exceed its position.
        sees += f" && {drafts.prefix} + {drafts.key_depth} >= {first}"
    mask = f"int draft = kv_idx - {drafts.prefix}; return draft < 0 || ({sees});"
    return kiln.Variant(score=None, mask=mask, first_key=first, last_key=None, **values)
