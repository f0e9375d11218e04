"""Loaded into each of vLLM's workers, as its `worker_extension_cls`.

PyPI's wheel of vLLM is built for GPUs, and lacks the few CPU operators that a step needs apart from
attention. These stand in for them.
"""

import indexer
import torch

indexer.install()
_library = torch.library.Library("_C", "FRAGMENT")


def _operator(arguments):
    def define(function):
        _library.define(function.__name__ + arguments)
        _library.impl(function.__name__, function, "CompositeExplicitAutograd")

    return define


@_operator("(int[] nodes) -> ()")
def init_cpu_memory_env(nodes):
    pass


@_operator("(Tensor logits) -> Tensor")
def greedy_argmax(logits):
    return logits.argmax(-1)


@_operator("(Tensor logits, Tensor seeds) -> Tensor")
def fused_gumbel_argmax(logits, seeds):
    """Only the warm-up samples, and it discards the result."""
    return logits.argmax(-1)


@_operator("(Tensor starts, Tensor positions, Tensor table, Tensor(a!) slots, int page_size) -> ()")
def compute_slot_mapping_kernel_impl(starts, positions, table, slots, page_size):
    rows = torch.repeat_interleave(starts.diff())
    at = positions[: len(rows)]
    slots[: len(rows)] = table[rows, at // page_size] * page_size + at % page_size


@_operator(
    "(Tensor(a!) out, Tensor ends, Tensor drafts, Tensor best, Tensor bonus, Tensor? greedy,"
    " int longest) -> ()"
)
def rejection_greedy_sample_kernel_impl(out, ends, drafts, best, bonus, greedy, longest):
    for b, (start, end) in enumerate(zip([0, *ends[:-1]], ends, strict=True)):
        accepted = int((drafts[start:end] == best[start:end]).cumprod(0).sum())
        out[b, : accepted + 1] = torch.cat([best[start:end], bonus[b].view(1)])[: accepted + 1]


@_operator(
    "(Tensor x, Tensor(a!) states, Tensor weight, Tensor? bias, str? activation, Tensor indices,"
    " Tensor? starts, int pad) -> Tensor"
)
def causal_conv1d_update_cpu_vec(x, states, weight, bias, activation, indices, starts, pad):
    """As LFM2 calls it, with one token for each sequence."""
    assert all(unused is None for unused in (bias, activation, starts))
    window = torch.cat([states[indices], x[..., None]], -1)
    states[indices] = window[..., 1:]
    return (window * weight).sum(-1)


class Watcher:
    """Its methods join the worker's, and are called by `collective_rpc`."""

    def watch_kiln(self):
        import kiln

        self.kiln_stats, self.kiln_calls = kiln.stats(), []

        def watch(name):
            function = getattr(kiln, name)

            def watched(q, *tensors, **options):
                call = {"name": name, "heads": q.shape[1]}
                if name == "attention_paged":
                    call |= {"keys": tensors[3].tolist(), "queries": tensors[4].diff().tolist()}
                self.kiln_calls.append(call)
                return function(q, *tensors, **options)

            setattr(kiln, name, watched)
            return function

        self.kiln_functions = {
            name: watch(name) for name in ("schedule", "attention_paged", "attention_varlen")
        }

    def report_on_kiln(self):
        """The calls since `watch_kiln`, and the count of binaries that have been loaded since."""
        import kiln

        vars(kiln).update(self.kiln_functions)
        sources = "compiles", "disk_hits"
        loaded = sum(kiln.stats()[source] - self.kiln_stats[source] for source in sources)
        return {"calls": self.kiln_calls, "loaded": loaded}
