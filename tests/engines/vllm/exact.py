"""Keys and values that a quantised cache stores exactly, so that float64 can be the reference."""

import sys
from pathlib import Path
from typing import NamedTuple

import torch
from worker import Watcher

sys.path.append(str(Path(__file__).parents[2] / "python"))
import reference


class Format(NamedTuple):
    magnitudes: torch.Tensor
    group: int


_E4M3 = torch.arange(127, dtype=torch.uint8).view(torch.float8_e4m3fn).float()
CACHES = {
    "int8_per_token_head": Format(torch.arange(128.0), 64),
    "fp8_per_token_head": Format(_E4M3, 64),
    "nvfp4": Format(torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6]), 16),
    "fp8_ds_mla": Format(_E4M3, 128),
}


def make_exact(rows, name):
    """Rounds them in place, so that each group's scale will be a power of two."""
    magnitudes, group = CACHES[name]
    groups = rows.float().unflatten(-1, (-1, group))
    peaks = groups.abs().amax(-1, keepdim=True).clamp(min=1e-30)  # The pad token's are 0.
    stored = magnitudes[torch.bucketize(groups.abs() / peaks * magnitudes[-1], magnitudes)]
    scales = (peaks / magnitudes[-1]).log2().round().exp2()
    rows.copy_((groups.sign() * stored * scales).flatten(-2))


class Auditor(Watcher):
    """Makes exact what the engine writes, and checks each query's result against a copy of that."""

    def watch_kiln(self):
        import kiln

        super().watch_kiln()
        write_cache, attention_paged = kiln.write_cache, kiln.attention_paged
        self.kiln_functions["write_cache"] = write_cache
        config, written = self.vllm_config.cache_config, {}

        def write(k, v, k_cache, v_cache, slots, **keywords):
            k, v = k.clone(), v.clone()
            for rows in (k[..., : v.shape[-1]], v):
                make_exact(rows, config.cache_dtype)
            for t, slot in enumerate(slots.tolist()):
                written[v_cache.data_ptr(), slot] = k[t].double(), v[t].double()
            write_cache(k, v, k_cache, v_cache, slots, **keywords)

        def attend(q, k_cache, v_cache, table, lengths, offsets, **options):
            out = attention_paged(q, k_cache, v_cache, table, lengths, offsets, **options)
            if "q_tail" in options:
                q = torch.cat([q, options["q_tail"]], -1)
            page, lists = config.block_size, options.get("key_indices")
            for t, b in enumerate(torch.repeat_interleave(offsets.diff())):
                position = lengths[b] - offsets[b + 1] + t
                keys = torch.arange(position + 1) if lists is None else lists[t][lists[t] >= 0]
                slots = table[b, keys // page] * page + keys % page
                rows = [written[v_cache.data_ptr(), slot] for slot in slots.tolist()]
                k, v = (torch.stack(side)[None].numpy() for side in zip(*rows, strict=True))
                query = q[t].double()[None, None].numpy()
                expected = reference.attention(query, k, v, scale=options["scale"])[0][0, 0]
                dtype = str(q.dtype).removeprefix("torch.")
                reference.assert_close(out[t].double().numpy(), expected, dtype)
            self.kiln_calls[-1]["audited"] = True
            return out

        kiln.write_cache, kiln.attention_paged = write, attend
