"""Attention in NumPy float64, straight from its definition. Each operation gives `(out, lse)`."""

import numpy as np

TOLERANCES = {"float32": 1e-5, "float16": 1e-3, "bfloat16": 6e-3, "float8_e4m3fn": 6e-2}


def assert_close(actual, expected, dtype=None):
    """In the 2-norm, at the tolerance of the inputs' type; and each row at four times that."""
    tolerance = TOLERANCES[np.dtype(dtype or actual.dtype).name]
    assert actual.shape == expected.shape
    error = actual.astype(np.float64) - expected
    norm = np.linalg.norm
    assert norm(error) <= tolerance * norm(expected)
    assert np.all(norm(error, axis=-1) <= 4 * tolerance * norm(expected, axis=-1))


def assert_matches(actual, expected, dtype=None):
    """For pairs of `out` and `lse`."""
    assert_close(actual[0], expected[0], dtype)
    assert actual[1].dtype == np.float32
    tolerance = TOLERANCES[np.dtype(dtype or actual[0].dtype).name]
    np.testing.assert_allclose(actual[1], expected[1], rtol=tolerance, atol=tolerance)


def rotate(x, positions, options):
    if "rope_cos" not in options:
        return x
    cos, sin = (options[t][positions, None].astype(np.float64) for t in ("rope_cos", "rope_sin"))
    pairs = np.arange(cos.shape[-1])
    interleaved = options.get("rope_style") == "interleaved"
    first, second = (2 * pairs, 2 * pairs + 1) if interleaved else (pairs, pairs + len(pairs))
    rotated = x.copy()
    rotated[..., first] = x[..., first] * cos - x[..., second] * sin
    rotated[..., second] = x[..., second] * cos + x[..., first] * sin
    return rotated


def _of_sequence(values, b):
    """Of values that broadcast to `[B, heads]`."""
    values = np.atleast_2d(values).astype(np.float64)
    return values[b if len(values) > 1 else 0]


def _scales(name, heads, b, options):
    """Shaped to multiply `[tokens, heads, dim]`."""
    scales = _of_sequence(options.get(f"{name}_scale", 1), b)
    return np.repeat(scales, heads // len(scales))[:, None]


def _sequence(q, k, v, b, options, keys_are_rotated=False):
    q, k, v = (
        x.astype(np.float64) * _scales(name, x.shape[1], b, options)
        for name, x in zip("qkv", (q, k, v), strict=True)
    )
    keys, positions = np.arange(len(k)), np.arange(len(q)) + len(k) - len(q)
    q = rotate(q, positions, options)
    if not keys_are_rotated:
        k = rotate(k, keys, options)
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], axis=1) for x in (k, v))

    scores = np.einsum("ihd,jhd->ihj", q, k) * options.get("scale", q.shape[-1] ** -0.5)
    if cap := options.get("softcap"):
        scores = cap * np.tanh(scores / cap)
    ahead = keys - positions[:, None, None]
    scores -= _of_sequence(options.get("alibi_slopes", 0), b)[:, None] * abs(ahead)

    left, right = (np.inf if side == -1 else side for side in options.get("window", (-1, -1)))
    visible = (ahead >= -left) & (ahead <= (0 if options.get("causal") else right))
    scores = np.where(visible, scores, -np.inf)
    lse = np.logaddexp(np.logaddexp.reduce(scores, axis=-1), options.get("sinks", -np.inf))
    weights = np.exp(scores - np.where(np.isfinite(lse), lse, 0)[..., None])
    return np.einsum("ihj,jhd->ihd", weights, v), lse


def _join(results, how):
    return tuple(how(parts) for parts in zip(*results, strict=True))


def attention(q, k, v, **options):
    return _join([_sequence(q[b], k[b], v[b], b, options) for b in range(len(q))], np.stack)


def attention_varlen(q, k, v, cu_seqlens_q, cu_seqlens_k, **options):
    sequences = zip(
        np.split(q, cu_seqlens_q[1:-1]),
        np.split(k, cu_seqlens_k[1:-1]),
        np.split(v, cu_seqlens_k[1:-1]),
        strict=True,
    )
    return _join([_sequence(*s, b, options) for b, s in enumerate(sequences)], np.concatenate)


def attention_paged(q, k_cache, v_cache, block_table, cache_lens, cu_seqlens_q=None, **options):
    """Appends to the caches in place."""
    starts = np.arange(len(q) + 1) if cu_seqlens_q is None else cu_seqlens_q
    results = []
    for b, pages in enumerate(block_table):
        rows, old = np.arange(starts[b], starts[b + 1]), cache_lens[b]
        positions = np.arange(old + (len(rows) if "k_new" in options else 0))
        page, slot = pages[positions // k_cache.shape[1]], positions % k_cache.shape[1]
        if "k_new" in options:
            k_new = rotate(options["k_new"][rows].astype(np.float64), positions[old:], options)
            v_new = options["v_new"][rows].astype(np.float64)
            k_cache[page[old:], slot[old:]] = k_new / _scales("k", k_new.shape[1], b, options)
            v_cache[page[old:], slot[old:]] = v_new / _scales("v", v_new.shape[1], b, options)
        k, v = k_cache[page, slot], v_cache[page, slot]
        results.append(_sequence(q[rows], k, v, b, options, keys_are_rotated=True))
    return _join(results, np.concatenate)
