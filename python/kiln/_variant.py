"""Attention of your own: a line or two of C++ that Kiln compiles into its kernels."""

from collections.abc import Mapping
from typing import Self, final

from kiln._frameworks import Tensor


@final
class Variant:
    """A change to the scores, or to which keys a query sees, with the values that it reads.

    Each text is a C++ expression, or statements that return one. All can use `b`, `q_idx`, `q_pos`,
    `q_len`, `kv_len`, `q_start` and `kv_start`; `score` and `mask` also `h` and `kv_idx`. Any other
    keyword names a value for them: a bool, an int, a float, or a tensor to index with `[]`. The
    texts, and the names and types of the values, choose the kernel; new values compile nothing.
    """

    __slots__ = ("first_key", "is_tensor_mask", "last_key", "mask", "score", "values")

    def __init__(
        self,
        *,
        score: str | None = None,
        mask: str | None = None,
        first_key: str | None = None,
        last_key: str | None = None,
        **values: float | Tensor,
    ) -> None:
        self.score = score
        """The new score of a pair, from `score`: the one after the scale, softcap and ALiBi."""
        self.mask = mask
        """Whether the query sees the key."""
        self.first_key = first_key
        """The query sees no key before this one. Hiding keys this way saves their work."""
        self.last_key = last_key
        """Nor any after this one."""
        self.values: Mapping[str, float | Tensor] = values
        self.is_tensor_mask = False
        """Made by `from_mask`, so Kiln writes the text."""

    @classmethod
    def from_mask(cls, attn_mask: Tensor) -> Self:
        """A tensor that broadcasts to `[B, H, Sq, Sk]`: true where a key is seen, or added."""
        variant = cls(attn_mask=attn_mask)
        variant.is_tensor_mask = True
        return variant

    def __repr__(self) -> str:
        texts = {part: getattr(self, part) for part in ("score", "mask", "first_key", "last_key")}
        parts = [f"{part}={text!r}" for part, text in texts.items() if text is not None]
        return f"Variant({', '.join(parts + [f'{name}=...' for name in self.values])})"
