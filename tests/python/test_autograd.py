"""A forward pass works wherever autograd is on. A gradient is an error, and never just missing."""

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import kiln
import problems
import reference


@pytest.fixture(params=["plain", "compiled"])
def wrap(request):
    if request.param == "plain":
        return lambda function: function
    return lambda function: torch.compile(function, fullgraph=True, backend="aot_eager")


def assert_no_backward(tensor):
    with pytest.raises(kiln.Error, match=r"^Kiln has no backward pass"):
        tensor.float().sum().backward(retain_graph=True)


@pytest.mark.parametrize("learned", ["q", "v", "sinks"])
def test_the_error_comes_at_backward(pytorch, rng, wrap, learned):
    problem = problems.dense(rng) | problems.EVERY_OPTION
    tensors = pytorch.put_all(problem)
    tensors[learned] = torch.nn.Parameter(tensors[learned])
    results = wrap(kiln.attention)(**tensors, return_lse=True)
    actual = [pytorch.get(result.detach()) for result in results]
    reference.assert_matches(actual, reference.attention(**problem))
    for result in results:
        assert_no_backward(result)


@pytest.mark.parametrize("compiler", ["aot_eager", "inductor"])
def test_a_residual_does_not_hide_the_missing_gradient(pytorch, rng, compiler):
    q, k, v = pytorch.put_all(problems.dense(rng)).values()
    layer = torch.compile(lambda x: x + kiln.attention(x, k, v), fullgraph=True, backend=compiler)
    assert_no_backward(layer(q.requires_grad_()))


def test_what_is_written_carries_the_error(pytorch, rng, wrap):
    def append(**tensors):
        kiln.attention_paged(**tensors, causal=True)

    problem = problems.paged(rng, append=True)
    tensors = pytorch.put_all(problem | {"out": np.full_like(problem["q"], np.nan)})
    tensors["k_new"].requires_grad_()
    wrap(append)(**tensors)
    expected, _ = reference.attention_paged(**problem, causal=True)
    reference.assert_close(pytorch.get(tensors["out"].detach()), expected)
    np.testing.assert_array_equal(pytorch.get(tensors["k_cache"].detach()), problem["k_cache"])
    assert_no_backward(tensors["out"])
    assert_no_backward(tensors["k_cache"])


def test_merge_has_no_backward(pytorch, rng, wrap):
    out, lse = kiln.attention(**pytorch.put_all(problems.dense(rng)), return_lse=True)
    merged, _ = wrap(kiln.merge)(out, lse, out, lse.clone().requires_grad_())
    assert_no_backward(merged)


def test_a_learned_bias_has_no_backward(pytorch, rng, wrap):
    q, k, v = pytorch.put_all(problems.dense(rng)).values()
    bias = kiln.Variant.from_mask(torch.nn.Parameter(q.new_zeros(37, 150)))
    assert_no_backward(wrap(kiln.attention)(q, k, v, variant=bias))
    heads = {"q_heads": problems.HEADS, "kv_heads": problems.KV_HEADS, "head_dim": problems.DIM}
    kernel = kiln.get_kernel(kiln.Shape(**heads, variant=bias), "fp16", pytorch.target)
    assert_no_backward(kernel(q, k, v))


def test_layers_after_attention_can_learn(pytorch, rng, wrap):
    tensors = pytorch.put_all(problems.dense(rng))
    weight = torch.ones_like(tensors["q"], requires_grad=True)
    wrap(lambda: kiln.attention(**tensors) * weight)().sum().backward()
    assert torch.equal(weight.grad, kiln.attention(**tensors))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_grad_mode_nothing_is_recorded(pytorch, rng, wrap, mode):
    problem = problems.dense(rng)
    q, k, v = pytorch.put_all(problem).values()
    k = torch.nn.Parameter(k)
    with mode():
        out = wrap(kiln.attention)(q, k, v)
    assert not out.requires_grad
    reference.assert_close(pytorch.get(out), reference.attention(**problem)[0])


def test_overwriting_a_tensor_that_backward_needs_is_noticed(pytorch, rng):
    tensors = pytorch.put_all(problems.dense(rng))
    out = torch.ones_like(tensors["q"])
    product = out * torch.ones_like(out, requires_grad=True)
    kiln.attention(**tensors, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


def test_a_tangent_is_refused(pytorch, rng):
    q, k, v = pytorch.put_all(problems.dense(rng)).values()
    with forward_ad.dual_level(), pytest.raises(kiln.Error, match="no forward-mode derivative"):
        kiln.attention(q, k, forward_ad.make_dual(v, torch.ones_like(v)))


def test_a_result_of_another_library_cannot_carry_the_error(rng):
    q, k, v = problems.dense(rng).values()
    with pytest.raises(kiln.Error, match=r"^a tensor requires grad, but a result is not PyTorch's"):
        kiln.attention(q, torch.from_numpy(k).requires_grad_(), v)
