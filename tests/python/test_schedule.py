"""A step that is planned once, for all its layers."""

import copy
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import torch

import kiln
import problems
import reference


def step(rng, append=False):
    """All but the last of its sequences begin with the same 1024 keys."""
    problem = problems.paged(rng, (1100, 1030, 1200, 1024, 900), (1, 3, 1, 2, 40), append, width=80)
    problem["block_table"][1:4, :64] = problem["block_table"][0, :64]
    return problem


def check(backend, problem, tensors, attend=kiln.attention_paged, **options):
    actual = attend(**tensors, causal=True, return_lse=True, **options)
    expected = reference.attention_paged(**problem, causal=True)
    reference.assert_matches(tuple(map(backend.get, actual)), expected)


@pytest.mark.parametrize("append", [False, True])
def test_one_schedule_serves_each_layer(backend, rng, append):
    first = step(rng, append)
    tensors = backend.put_all(first)
    schedule = kiln.schedule(**tensors, causal=True)
    np.testing.assert_array_equal(backend.get(tensors["k_cache"]), first["k_cache"])
    for _ in range(2):
        layer = step(rng, append) | {"block_table": first["block_table"]}
        check(backend, layer, backend.put_all(layer), schedule=schedule)


def test_it_is_refilled_in_place(backend, rng):
    schedule = kiln.schedule(**backend.put_all(step(rng)), causal=True)
    later = problems.paged(rng, (7, 1280, 0, 640, 33), (20, 20, 0, 6, 1), width=80)
    tensors = backend.put_all(later)
    assert kiln.schedule(**tensors, causal=True, schedule=schedule) is schedule
    check(backend, later, tensors, schedule=schedule)


def test_a_kernel_makes_one_too(backend, rng):
    shape = kiln.Shape(
        topology="paged", q_heads=4, kv_heads=2, head_dim=64, page_size=16, mask="causal"
    )
    kernel = kiln.get_kernel(shape, "fp16", backend.target)
    problem = step(rng)
    tensors = backend.put_all(problem)
    keywords = dict(tensors)
    q, k, v = map(keywords.pop, ("q", "k_cache", "v_cache"))
    check(backend, problem, tensors, schedule=kernel.schedule(q, k, v, **keywords))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda p: {"q": p["q"][:-1]}, "count of queries is 47, and the call's is 46"),
        (lambda p: {"block_table": p["block_table"][:, :79]}, "block_table is 1280"),
        (lambda p: {"window": (500, 0)}, "to the left is -1, and the call's is 500"),
        (lambda p: {"batch_invariant": True}, "batch_invariant is 0"),
    ],
)
@pytest.mark.parametrize("operation", [kiln.attention_paged, kiln.schedule])
def test_one_for_other_shapes_is_refused(rng, operation, change, words):
    problem = step(rng) | {"causal": True}
    schedule = kiln.schedule(**problem)
    with pytest.raises(kiln.Error, match=f"schedule does not fit this call: .*{words}"):
        operation(**problem | change(problem), schedule=schedule)


def test_what_is_no_schedule_or_takes_none_is_refused(rng):
    problem = step(rng)
    with pytest.raises(kiln.Error, match=r"schedule is .*it must come from kiln\.schedule"):
        kiln.attention_paged(**problem, schedule=np.zeros(100, np.int32))
    with pytest.raises(kiln.Error, match="schedule is given, but it needs the paged topology"):
        kiln.attention(**problems.dense(rng), schedule=kiln.schedule(**problem))


def test_a_copy_serves_as_well(rng):
    problem = step(rng)
    expected = kiln.attention_paged(**problem, schedule=(schedule := kiln.schedule(**problem)))
    for each in [copy.deepcopy(schedule) for _ in range(8)]:
        np.testing.assert_array_equal(kiln.attention_paged(**problem, schedule=each), expected)


def test_kiln_check_names_a_stale_one():
    program = """
        import kiln, numpy as np, pytest, test_schedule
        problem = test_schedule.step(np.random.default_rng(0)) | {"causal": True}
        problem["schedule"] = kiln.schedule(**problem)
        kiln.attention_paged(**problem)
        problem["block_table"][2, 9] = 0
        with pytest.raises(kiln.Error, match="sequences 0 and 2 shared page 9; refill it"):
            kiln.attention_paged(**problem)
        problem["cache_lens"][1] += 1
        with pytest.raises(kiln.Error, match="sequence 1 had 3 queries from row 1 and 1030 keys"):
            kiln.attention_paged(**problem)
        kiln.schedule(**problem)
        kiln.attention_paged(**problem)
    """
    env = os.environ | {"KILN_CHECK": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", textwrap.dedent(program)], env=env, check=True)


def test_a_compiled_layer_takes_one(pytorch, rng):
    problem = step(rng)
    tensors = pytorch.put_all(problem)
    layer = torch.compile(kiln.attention_paged, fullgraph=True, backend="aot_eager")
    check(pytorch, problem, tensors, layer, schedule=kiln.schedule(**tensors, causal=True))


def test_a_compiled_model_makes_one_between_its_graphs(pytorch, rng):
    def model(**arguments):
        return kiln.attention_paged(**arguments, schedule=kiln.schedule(**arguments))

    problem = step(rng)
    check(pytorch, problem, pytorch.put_all(problem), torch.compile(model, backend="aot_eager"))


def test_queries_that_need_a_gradient_are_planned_all_the_same(pytorch, rng):
    problem = step(rng)
    tensors = pytorch.put_all(problem)
    schedule = kiln.schedule(**tensors | {"q": tensors["q"].clone().requires_grad_()}, causal=True)
    check(pytorch, problem, tensors, schedule=schedule)
