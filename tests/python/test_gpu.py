"""Streams, graphs and devices. Without a GPU these are skipped."""

import numpy as np
import pytest
import torch

import backends
import kiln
import problems
import reference


def late(gpu, array):
    """Returns a tensor of NaN, and a function that queues slow work and then its true values."""
    tensor, values = gpu.put(np.full_like(array, np.nan)), gpu.put(array)
    ballast = gpu.put(np.zeros(1 << 26, np.float32))

    def fill():
        for _ in range(300):
            ballast[...] += 1
        tensor[...] = values

    gpu.synchronize()
    return tensor, fill


def test_runs_on_the_current_stream(gpu, rng):
    problem = problems.dense(rng)
    tensors = gpu.put_all(problem)
    kiln.attention(**tensors)  # A compile would give the stream time to drain.
    tensors["q"], fill = late(gpu, problem["q"])
    with gpu.new_stream():
        fill()
        out = gpu.get(kiln.attention(**tensors))
    reference.assert_close(out, reference.attention(**problem)[0])


@pytest.mark.skipif(len(backends.on_gpu()) < 2, reason="needs PyTorch and CuPy on a GPU")
def test_waits_for_the_stream_of_another_framework(gpu, rng):
    (other,) = (backend for backend in backends.on_gpu() if str(backend) != str(gpu))
    problem = problems.dense(rng)
    tensors = gpu.put_all(problem)
    kiln.attention(**tensors)
    tensors["k"], fill = late(other, problem["k"])
    with gpu.new_stream(), other.new_stream():
        fill()
        out = kiln.attention(**tensors)
        gpu.synchronize()
    reference.assert_close(gpu.get(out), reference.attention(**problem)[0])


def test_a_graph_replays_at_other_lengths(gpu, rng):
    problem = problems.paged(rng, (1, 1), append=True, width=520) | {"causal": True}
    tensors = gpu.put_all(problem)
    kiln.attention_paged(**tensors)
    reference.attention_paged(**problem)
    gpu.synchronize()
    out, replay = gpu.capture(lambda: kiln.attention_paged(**tensors))
    for lengths in ((8192, 1), (77, 4000)):
        problem["cache_lens"][...] = lengths
        tensors["cache_lens"][...] = gpu.put(problem["cache_lens"])
        replay()
        reference.assert_close(gpu.get(out), reference.attention_paged(**problem)[0])


def test_a_graph_replays_varlen_and_merge(gpu, rng):
    def with_itself():
        result = kiln.attention_varlen(**tensors, return_lse=True)
        return kiln.merge(*result, *result)[0]

    problem = problems.varlen(rng)
    tensors = gpu.put_all(problem)
    with_itself()
    gpu.synchronize()
    out, replay = gpu.capture(with_itself)
    problem["cu_seqlens_k"][...] = problems.offsets((100, 0, 3, 50))
    tensors["cu_seqlens_k"][...] = gpu.put(problem["cu_seqlens_k"])
    replay()
    reference.assert_close(gpu.get(out), reference.attention_varlen(**problem)[0])


def test_a_graph_holds_copies_and_workspace(gpu, rng):
    problem = problems.dense(rng) | problems.rope_tables()
    tensors = gpu.put_all(problem)
    tensors["q"] = gpu.put(np.zeros((*problem["q"].shape, 2), np.float16))[..., 0]
    kiln.attention(**tensors)
    gpu.synchronize()
    out, replay = gpu.capture(lambda: kiln.attention(**tensors))
    tensors["q"][...] = gpu.put(problem["q"])
    replay()
    reference.assert_close(gpu.get(out), reference.attention(**problem)[0])


@pytest.mark.parametrize(("on_host", "message"), [("k", "^k is on cpu"), ("q", "^k is on cuda")])
def test_a_tensor_on_the_wrong_device_is_named(gpu, rng, on_host, message):
    problem = problems.dense(rng)
    with pytest.raises(kiln.Error, match=message):
        kiln.attention(**gpu.put_all(problem) | {on_host: problem[on_host]})


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_gpu_that_is_not_the_current_one(rng):
    problem = problems.dense(rng)
    q, k, v = (torch.from_numpy(array).to("cuda:1") for array in problem.values())
    out = kiln.attention(q, k, v)
    assert (out.device.index, torch.cuda.current_device()) == (1, 0)
    reference.assert_close(out.cpu().numpy(), reference.attention(**problem)[0])
    with pytest.raises(kiln.Error, match=r"^v is on cuda:0"):
        kiln.attention(q, k, v.to("cuda:0"))


def test_device_memory_does_not_grow_with_the_scores(gpu, rng):
    tokens = 65536
    kiln.attention(**gpu.put_all(problems.dense(rng)))
    tensors = gpu.put_all(problems.dense(rng, tokens, tokens, batch=1))
    free_before, _ = torch.cuda.mem_get_info()
    assert gpu.peak_bytes(lambda: kiln.attention(**tensors)) < 2 * tensors["q"].nbytes
    gpu.synchronize()
    # The driver's count also covers memory that is not the framework's.
    assert free_before - torch.cuda.mem_get_info()[0] < tokens * tokens / 8
