"""The operations under torch.compile, and PyTorch's other tracers."""

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import kiln
import problems
import reference
from backends import Torch


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, fullgraph=True, backend=backend, **options)


@pytest.mark.parametrize(
    ("name", "problem", "options"),
    [
        ("attention", problems.dense, problems.EVERY_OPTION),
        ("attention_varlen", problems.varlen, {"causal": True}),
        ("attention_paged", problems.paged, {"causal": True, "num_splits": 3}),
    ],
    ids=["dense", "varlen", "paged"],
)
def test_an_operation_traces(pytorch, rng, name, problem, options):
    arguments = problem(rng) | options
    actual = pytorch.call(compiled(getattr(kiln, name)), arguments, return_lse=True)
    reference.assert_matches(actual, getattr(reference, name)(**arguments))


def test_merge_traces(pytorch, rng):
    def in_halves(q, k, v):
        first = kiln.attention(q, k[:, :70], v[:, :70], return_lse=True)
        return kiln.merge(*first, *kiln.attention(q, k[:, 70:], v[:, 70:], return_lse=True))

    problem = problems.dense(rng)
    actual = pytorch.call(compiled(in_halves), problem)
    reference.assert_matches(actual, reference.attention(**problem))


def test_one_graph_serves_every_length(pytorch, rng):
    attend = compiled(lambda q, k, v: kiln.attention(q, k, v, window=(q.shape[1], 0)), dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for q_len, kv_len in ((37, 150), (5, 19)):
            problem = problems.dense(rng, q_len, kv_len, batch=3)
            expected, _ = reference.attention(**problem, window=(q_len, 0))
            reference.assert_close(pytorch.call(attend, problem), expected)


def test_a_variant_traces_and_its_values_stay_arguments(pytorch, rng):
    def attend(q, k, v, slopes, left, gain, on):
        variant = kiln.Variant(
            score="gain * score - slopes[h] * (q_pos - kv_idx)",
            mask="on && kv_idx <= q_pos",
            first_key="q_pos - left",
            **{"slopes": slopes, "left": left, "gain": gain, "on": on},
        )
        return kiln.attention(q, k, v, variant=variant, scale=1.0)

    problem, traced = problems.dense(rng), compiled(attend)
    pytorch.call(attend, problem, slopes=problems.SLOPES, left=1, gain=1.0, on=True)
    compiles = kiln.stats()["compiles"]
    for left, gain in ((20, 0.1), (7, 0.1), (90, 0.2)):
        out = pytorch.call(traced, problem, slopes=problems.SLOPES, left=left, gain=gain, on=True)
        options = {"alibi_slopes": problems.SLOPES, "window": (left, 0), "scale": gain}
        reference.assert_close(out, reference.attention(**problem, **options)[0])
    assert kiln.stats()["compiles"] == compiles


def test_a_variant_that_is_made_outside_traces(pytorch, rng):
    problem, traced = problems.dense(rng), compiled(kiln.attention)
    for right in (0, 5):
        mask = kiln.Variant.from_mask(pytorch.put(np.tri(37, 150, 150 - 37 + right, bool)))
        expected, _ = reference.attention(**problem, window=(-1, right))
        reference.assert_close(pytorch.call(traced, problem, variant=mask), expected)


@pytest.mark.parametrize("compiler", ["aot_eager", "inductor"])
def test_writes_to_the_caches_and_out_are_ordered(pytorch, rng, compiler):
    def step(caches, out, **tensors):
        before = caches.clone()
        result = kiln.attention_paged(
            k_cache=caches[0], v_cache=caches[1], **tensors, out=out, causal=True
        )
        return result, before, caches.clone(), out * 2

    problem = problems.paged(rng, q_lens=(1, 20, 3), append=True)
    caches = np.stack([problem.pop("k_cache"), problem.pop("v_cache")])
    tensors = pytorch.put_all(
        problem | {"caches": caches, "out": np.full_like(problem["q"], np.nan)}
    )
    result, before, after, doubled = compiled(step, compiler)(**tensors)

    np.testing.assert_array_equal(pytorch.get(before), caches)
    expected, _ = reference.attention_paged(
        k_cache=caches[0], v_cache=caches[1], **problem, causal=True
    )
    np.testing.assert_array_equal(pytorch.get(after), caches)
    np.testing.assert_array_equal(pytorch.get(tensors["caches"]), caches)
    assert result is tensors["out"]
    reference.assert_close(pytorch.get(result), expected)
    reference.assert_close(pytorch.get(doubled), 2 * expected)


def test_an_append_whose_result_is_unused_still_happens(pytorch, rng):
    def append(**tensors):
        kiln.attention_paged(**tensors, causal=True)

    problem = problems.paged(rng, append=True)
    tensors = pytorch.put_all(problem)
    compiled(append)(**tensors)
    reference.attention_paged(**problem)
    np.testing.assert_array_equal(pytorch.get(tensors["v_cache"]), problem["v_cache"])


def test_traced_results_have_their_types_and_shapes(rng):
    q, k, v = Torch("cpu").put_all(problems.dense(rng, dtype="fp8", v_dim=32)).values()
    with torch._subclasses.FakeTensorMode() as mode:
        out, lse = kiln.attention(*map(mode.from_tensor, (q, k, v)), return_lse=True)
    assert (out.shape, out.dtype) == ((2, 37, 4, 32), torch.bfloat16)
    assert (lse.shape, lse.dtype) == ((2, 37, 4), torch.float32)


class Model(torch.nn.Module):
    def forward(self, q, k, v):
        return kiln.attention(q, k, v, causal=True)


@pytest.mark.parametrize(
    "trace",
    [
        lambda inputs: torch.export.export(Model(), inputs).module(),
        lambda inputs: make_fx(Model())(*inputs),
    ],
    ids=["export", "make_fx"],
)
def test_other_tracers_record_the_call(pytorch, rng, trace):
    graph = trace(tuple(pytorch.put_all(problems.dense(rng)).values()))
    problem = problems.dense(rng)
    out = graph(*pytorch.put_all(problem).values())
    reference.assert_close(pytorch.get(out), reference.attention(**problem, causal=True)[0])


@pytest.mark.parametrize("variant", [None, kiln.Variant(last_key="n", n=999)], ids=repr)
def test_a_kernel_object_traces(pytorch, rng, variant):
    heads = {"q_heads": problems.HEADS, "kv_heads": problems.KV_HEADS}
    shape = kiln.Shape(**heads, head_dim=problems.DIM, mask="causal", variant=variant)
    kernel = kiln.get_kernel(shape, "fp16", pytorch.target, decode="none")
    problem, compiles = problems.dense(rng), kiln.stats()["compiles"]
    negated = compiled(lambda q, k, v, **options: -kernel(q, k, v, **options))
    expected, _ = reference.attention(**problem, causal=True)
    reference.assert_close(pytorch.call(negated, problem), -expected)
    assert kiln.stats()["compiles"] == compiles
    with pytest.raises(kiln.Error, match=r"^causal contradicts the kernel"):
        pytorch.call(negated, problem, causal=False)


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch no longer has it")
def test_the_old_tracer_is_refused(pytorch, rng):
    tensors = tuple(pytorch.put_all(problems.dense(rng)).values())
    with pytest.raises(kiln.Error, match=r"^torch.jit.trace cannot record"):
        torch.jit.trace(lambda q, k, v: kiln.attention(q, k, v), tensors)


def test_bad_arguments_are_named_as_in_a_plain_call(pytorch, rng):
    with pytest.raises(kiln.Error, match=r"^there is no option 'casual'"):
        pytorch.call(compiled(kiln.attention), problems.dense(rng), casual=True)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_compiled_step_replays_as_a_cuda_graph(rng):
    gpu, problem = Torch("cuda"), problems.paged(rng, (1, 1), append=True) | {"causal": True}
    tensors = gpu.put_all(problem)
    for cache in ("k_cache", "v_cache"):
        torch._dynamo.mark_static_address(tensors[cache])
    step = compiled(kiln.attention_paged, "inductor", mode="reduce-overhead")
    skips = torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
    for lengths in ((1, 1), (2, 2), (300, 3), (77, 200)):  # A warm-up, a capture, and replays.
        problem["cache_lens"][...] = lengths
        tensors["cache_lens"].copy_(gpu.put(problem["cache_lens"]))
        reference.assert_close(gpu.get(step(**tensors)), reference.attention_paged(**problem)[0])
    np.testing.assert_array_equal(gpu.get(tensors["k_cache"]), problem["k_cache"])
    assert torch._dynamo.utils.counters["inductor"]["cudagraph_skips"] == skips
