"""Stands in for SGLang's compiled operators, which PyPI has only for GPUs.

Ordinary serving on a CPU imports some and calls none. Those here keep speculation's books.
"""

import ctypes
import sys

import torch

for _part in "speculative", "quantization", "kvcacheio", "utils":
    sys.modules[f"{__name__}.{_part}"] = sys.modules[__name__]


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*arguments, **keywords):
        raise NotImplementedError(f"sgl_kernel.{name}")

    return missing


def is_arch_support_pdl():
    return False


def copy_all_layer_kv_cache_cpu(addresses, sizes, targets, sources):
    for address, size in zip(addresses.tolist(), sizes.tolist(), strict=True):
        rows = [ctypes.string_at(address + slot * size, size) for slot in sources.tolist()]
        for slot, row in zip(targets.tolist(), rows, strict=True):
            ctypes.memmove(address + slot * size, row, size)


def assign_req_to_token_pool_cpu(rows, table, starts, ends, slots, width):
    counts = (ends - starts).tolist()
    for row, start, own in zip(rows, starts, slots[: sum(counts)].split(counts), strict=True):
        table[row, start : start + len(own)] = own


def assign_extend_cache_locs_cpu(rows, table, starts, ends, out, width):
    slots = torch.cat([table[r, a:b] for r, a, b in zip(rows, starts, ends, strict=True)])
    out[: len(slots)] = slots


def assign_draft_cache_locs_contiguous_cpu(rows, table, lens, out, width, topk, steps):
    assign_extend_cache_locs_cpu(rows, table, lens, lens + topk * steps, out, width)


def fill_bonus_tokens_cpu(accepted, lens, out, stride):
    out.copy_(accepted.view(-1, stride)[torch.arange(len(lens)), lens - 1])


def fill_accept_out_cache_loc_cpu(index, slots, out):
    index = index[index >= 0]
    out[: len(index)] = slots[index]


def build_tree_kernel_efficient_cpu(
    parents, chosen, lens, mask, positions, index, child, sibling, topk, steps, nodes, mode
):
    """Node 0 is the root. Node i is candidate chosen[i - 1], and each `topk` share a parent."""
    sees = mask[: len(lens) * nodes**2].view(-1, nodes, nodes)
    sees.copy_(torch.eye(nodes))
    for b, candidates in enumerate(chosen.tolist()):
        for node, candidate in enumerate(candidates, 1):
            group = candidate // topk
            sees[b, node] |= sees[b, candidates.index(parents[b, group]) + 1 if group else 0]
    reconstruct_indices_from_tree_mask(
        sees, lens, positions, index, child, sibling, len(lens), nodes
    )


def reconstruct_indices_from_tree_mask(mask, lens, positions, index, child, sibling, batch, nodes):
    sees = mask.view(batch, nodes, nodes)
    positions.copy_((lens[:, None] + sees.sum(-1) - 1).flatten())
    index.copy_(torch.arange(batch * nodes).view(batch, nodes))
    child.fill_(-1)
    sibling.fill_(-1)
    for b in range(batch):
        for node in reversed(range(1, nodes)):
            parent = sees[b, node, :node].nonzero().max()
            sibling[b, node] = child[b, parent]
            child[b, parent] = node


def verify_tree_greedy_cpu(predicts, accept_index, accept_token_num, candidates, **tree):
    index, best = tree["retrive_index"], tree["target_predict"]
    for b in range(len(index)):
        path, node = [0], tree["retrive_next_token"][b, 0]
        while node >= 0 and len(path) < accept_index.shape[1]:
            if candidates[b, node] == best[b, path[-1]]:
                path.append(int(node))
                node = tree["retrive_next_token"][b, node]
            else:
                node = tree["retrive_next_sibling"][b, node]
        predicts[index[b, path]] = best[b, path].to(predicts.dtype)
        accept_index[b, : len(path)] = index[b, path]
        accept_token_num[b] = len(path) - 1
