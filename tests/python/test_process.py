"""What Kiln does to its process: counts, imports, memory and threads."""

import subprocess
import sys
import textwrap
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import kiln
import problems
import reference


def in_new_process(code):
    """What the code prints. `ones(n)` gives q, k and v of n tokens."""
    prelude = f"""
        import sys, kiln, numpy as np
        def ones(n):
            heads = {problems.HEADS, problems.KV_HEADS, problems.KV_HEADS}
            return [np.ones((1, n, h, {problems.DIM}), np.float16) for h in heads]
    """
    script = textwrap.dedent(prelude) + textwrap.dedent(code)
    return subprocess.check_output([sys.executable, "-c", script], text=True).strip()


def test_two_first_calls_at_once_agree_on_the_framework():
    code = """
        import torch
        from kiln._frameworks import framework_of
        q, k, v = map(torch.from_numpy, ones(3))
        kiln.attention(q, k, v)
        first = framework_of(torch.Tensor)
        framework_of.cache_clear()  # As a thread does that stores its own result later.
        out = kiln.attention(torch.nn.Parameter(q, requires_grad=False), k, v)
        print(framework_of(torch.Tensor) is first, bool((out == 1).all()))
    """
    assert in_new_process(code) == "True True"


def lets_another_thread_run(work):
    """Before any compile ends. The switch interval is so long that `work` must give up the GIL."""
    start, seen, compiles = threading.Event(), [], kiln.stats()["compiles"]
    thread = threading.Thread(target=lambda: start.wait() and seen.append(kiln.stats()["compiles"]))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)
    try:
        thread.start()
        start.set()
        work()
        return seen == [compiles]
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_a_first_call_compiles_without_the_gil():
    x = np.ones((1, 3, 1, 24), np.float32)  # No other test has this shape.
    compiles = kiln.stats()["compiles"]
    assert lets_another_thread_run(lambda: kiln.attention(x, x, x))
    assert kiln.stats()["compiles"] == compiles + 1


def test_a_kernel_is_compiled_once():
    shape = kiln.Shape(q_heads=1, head_dim=40)  # No other test has it.
    before = kiln.stats()
    assert lets_another_thread_run(lambda: kiln.get_kernel(shape, "fp32", "cpu"))
    assert kiln.get_kernel(shape, "fp32", "cpu").binaries[0].compiled
    kiln.attention(*[np.ones((1, 3, 1, 40), np.float32)] * 3)
    change = {name: count - before[name] for name, count in kiln.stats().items()}
    assert change.pop("compile_seconds") > 0
    tiers = {"disk_hits": 0, "bundle_hits": 0, "remote_hits": 0}
    assert change == {"compiles": 1, "memory_hits": 2, **tiers}

    second = in_new_process(f"""
        kernel = kiln.get_kernel(kiln.{shape}, "fp32", "cpu")
        print(kernel.binaries[0].compiled, kiln.stats()["compiles"], kiln.stats()["disk_hits"])
    """)
    assert second == "False 0 1"


def test_numpy_use_imports_no_other_framework():
    imported = in_new_process("""
        kiln.attention(*ones(8))
        print(sorted({"torch", "transformers", "cupy", "ml_dtypes"} & set(sys.modules)))
    """)
    assert imported == "[]"


def test_pytorch_may_come_later_and_a_plain_call_avoids_its_dispatcher():
    printed = in_new_process("""
        kiln.attention(*ones(8))
        import torch
        out = kiln.flash_attn.flash_attn_func(*map(torch.from_numpy, ones(8)))
        print(type(out).__name__, hasattr(torch.ops.kiln, "attend"))
    """)
    assert printed == "Tensor False"


@pytest.mark.skipif("VmHWM" not in Path("/proc/self/status").read_text(), reason="no peak RSS")
def test_host_memory_does_not_grow_with_the_scores():
    tokens = 8192
    growth = in_new_process(f"""
        def peak():
            return 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
        kiln.attention(*ones(1024), causal=True)
        q, k, v = ones({tokens})
        out = np.full_like(q, np.nan)
        before = peak()
        kiln.attention(q, k, v, causal=True, out=out)
        print(peak() - before)
        assert abs(out - 1).max() <= 1e-3
    """)
    assert int(growth) < tokens * tokens / 8  # A bit for each score of one head.


def test_a_cpu_launch_releases_the_gil(rng):
    problem = problems.dense(rng, 2048, 2048)
    out = np.empty_like(problem["q"])
    shape = kiln.Shape(q_heads=problems.HEADS, kv_heads=problems.KV_HEADS, head_dim=problems.DIM)
    kernel = kiln.get_kernel(shape, "fp16", "cpu")
    assert lets_another_thread_run(lambda: kernel(**problem, out=out))


def test_calls_from_many_threads(backend, rng):
    jobs = [problems.paged(rng) | {"causal": True, "num_splits": 3} for _ in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda job: backend.call(kiln.attention_paged, job), jobs))
    for job, out in zip(jobs, results, strict=True):
        reference.assert_close(out, reference.attention_paged(**job)[0])


def test_no_tensor_is_kept(backend, rng):
    tensors = backend.put_all(problems.dense(rng))
    tensors["out"], tensors["lse"] = kiln.attention(**tensors, return_lse=True)
    with pytest.raises(kiln.Error, match="no option 'unknown'"):
        kiln.attention(**tensors, unknown=True)
    references = [weakref.ref(tensor) for tensor in tensors.values()]
    tensors.clear()
    assert all(ref() is None for ref in references)


def test_a_cache_that_was_prewarmed_for_one_length_serves_it(tmp_path, monkeypatch):
    monkeypatch.setenv("KILN_CACHE_DIR", str(tmp_path))
    in_new_process(
        "kiln.prewarm(topology='paged', page_size=9, head_dim=8, dtype='fp32', target='cpu')"
    )
    monkeypatch.setenv("KILN_NO_COMPILE", "1")
    in_new_process("""
        cache, zero = np.ones((1, 9, 32, 8), np.float32), np.zeros(1, np.int32)
        q, table, lengths = cache[0, :1], zero[None], zero + 5
        out = kiln.attention_paged(q, cache, cache, table, lengths, any_page_size=True)
        assert (out == 1).all()
    """)
