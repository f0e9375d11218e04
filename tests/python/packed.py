"""Each cache record stated byte by byte, with no use of Kiln."""

from typing import NamedTuple

import torch

E4M3 = torch.float8_e4m3fn
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])


class Packed(NamedTuple):
    cache: torch.Tensor
    """uint8, `[pages, page_size, heads, bytes]`."""
    meaning: torch.Tensor
    """float64, `[pages, page_size, heads, head_dim]`."""


def as_bytes(x):
    return x.contiguous().view(torch.uint8)


def quantise(x, element, scale_type, group):
    """The bytes of the values, those of the scales, and what they stand for."""
    groups = x.float().unflatten(-1, (-1, group))
    scale = groups.abs().amax(-1, keepdim=True) / {"e4m3": 448, "int8": 127, "e2m1": 6}[element]
    if scale_type == "ue8m0":
        exponent = scale.double().log2().ceil()
        scale, scale_bytes = exponent.exp2().float(), (exponent + 127).to(torch.uint8)
    else:
        scale = scale.to(E4M3 if scale_type == "e4m3" else torch.float32)
        scale, scale_bytes = scale.float(), as_bytes(scale)
    scaled = groups / scale
    if element == "e2m1":
        evens_first = torch.tensor([0, 2, 4, 6, 1, 3, 5, 7])  # A tie goes to the first.
        code = evens_first[(scaled.abs()[..., None] - E2M1[evens_first]).abs().argmin(-1)]
        stored, code = E2M1[code].copysign(scaled), code + 8 * scaled.signbit()
        value_bytes = (code[..., 0::2] + 16 * code[..., 1::2]).to(torch.uint8)
    else:
        stored = scaled.round().to(torch.int8) if element == "int8" else scaled.to(E4M3)
        value_bytes = as_bytes(stored)
    meaning = stored.double() * scale.double()
    return value_bytes.flatten(-2), scale_bytes.flatten(-2), meaning.flatten(-2)


def end_to_end(*parts):
    """Pages that hold all of one part, and then all of the next."""
    return torch.cat([part.flatten(1) for part in parts], 1).view(*parts[0].shape[:3], -1)


def deepseek_v32(x):
    values, scales, meaning = quantise(x[..., :512], "e4m3", "fp32", 128)
    cache = torch.cat([values, scales, as_bytes(x)[..., 1024:]], -1)
    return Packed(cache, torch.cat([meaning, x[..., 512:]], -1))


def deepseek_v4(x):
    values, scales, meaning = quantise(x[..., :448], "e4m3", "ue8m0", 64)
    rows = torch.cat([values, as_bytes(x[..., 448:])], -1)
    cache = end_to_end(rows, torch.nn.functional.pad(scales, (0, 1)))
    return Packed(cache, torch.cat([meaning, x[..., 448:]], -1))


def deepseek_v41(x, fp4=False, scales_at_page_end=False):
    *parts, meaning = quantise(x, *(("e2m1", "e4m3", 16) if fp4 else ("e4m3", "ue8m0", 32)))
    return Packed(end_to_end(*parts) if scales_at_page_end else torch.cat(parts, -1), meaning)


def per_token_head(x, element):
    *parts, meaning = quantise(x, element, "fp32", x.shape[-1])
    return Packed(torch.cat(parts, -1), meaning)
