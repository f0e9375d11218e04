import numpy as np
import pytest
import torch
from torch.distributed._functional_collectives import AsyncCollectiveTensor

import kiln
import problems
import reference
from backends import Torch


class Producer:
    """Offers DLPack and nothing else."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **keywords):
        return self.array.__dlpack__(**keywords)


class Standard(Producer):
    """Has as much of the array API standard as Kiln uses, and is its own namespace."""

    device = "cpu"
    float16, float32 = np.float16, np.float32

    def __array_namespace__(self):
        return Standard

    def __setitem__(self, key, value):
        self.array[key] = value.array

    @staticmethod
    def empty(shape, *, dtype, device):
        return Standard(np.empty(shape, dtype, device=device))


def test_any_producer_with_out(backend, rng):
    problem = problems.paged(rng) | {"causal": True, "num_splits": 3}
    tensors = backend.put_all(problem | {"out": np.full_like(problem["q"], np.nan)})
    wrapped = {k: Producer(v) if hasattr(v, "__dlpack__") else v for k, v in tensors.items()}
    assert kiln.attention_paged(**wrapped) is wrapped["out"]
    reference.assert_close(backend.get(tensors["out"]), reference.attention_paged(**problem)[0])


def test_a_producer_that_cannot_allocate_needs_out(rng):
    with pytest.raises(kiln.Error, match=r"^out needs a new float16 array"):
        kiln.attention(*map(Producer, problems.dense(rng).values()))


def test_an_array_namespace_allocates_and_copies(rng):
    q, k, v = problems.dense(rng).values()
    out, lse = kiln.attention(*map(Standard, (q, np.asfortranarray(k), v)), return_lse=True)
    reference.assert_matches((out.array, lse.array), reference.attention(q, k, v))


def test_q_decides_the_kind_of_the_result(rng):
    q, k, v = problems.dense(rng).values()
    out = kiln.attention(torch.from_numpy(q), k, Producer(v))
    reference.assert_close(Torch("cpu").get(out), reference.attention(q, k, v)[0])


@pytest.mark.parametrize("spoil", [torch.Tensor.to_sparse, lambda x: x.to("meta")])
def test_torch_tensors_without_plain_memory(rng, spoil):
    q, k, v = Torch("cpu").put_all(problems.dense(rng)).values()
    with pytest.raises(kiln.Error, match=r"^v cannot be used"):
        kiln.attention(q, k, spoil(v))


def test_a_negated_view_has_its_own_values(pytorch, rng):
    problem = problems.dense(rng)
    q, k, v = pytorch.put_all(problem).values()
    out = kiln.attention(torch._neg_view(-q), k, torch._neg_view(v))
    reference.assert_close(pytorch.get(out), -reference.attention(**problem)[0])
    with pytest.raises(kiln.Error, match=r"^out cannot be used: .* negated view"):
        kiln.attention(q, k, v, out=torch._neg_view(out))


@pytest.mark.parametrize("left", [0, 4096])
def test_a_view_of_freed_storage_is_refused(pytorch, rng, left):
    q, k, v = pytorch.put_all(problems.dense(rng)).values()
    v = torch.cat([v, v])[2:]
    v.untyped_storage().resize_(left)  # As FSDP frees a parameter.
    with pytest.raises(kiln.Error, match=r"^v is a view of memory that is not there"):
        kiln.attention(q, k, v)


@pytest.mark.parametrize("name", ["q", "v", "sinks", "out"])
def test_a_subclass_with_no_storage_goes_through_the_dispatcher(pytorch, rng, name):
    problem = problems.dense(rng) | {"sinks": problems.SINKS}
    tensors = pytorch.put_all(problem | {"out": problem["q"]})
    whole = torch.cat([tensors[name][:1], tensors[name]])
    out = kiln.attention(**tensors | {name: AsyncCollectiveTensor(whole)[1:]})
    actual = whole[1:] if name == "out" else out
    reference.assert_close(pytorch.get(actual), reference.attention(**problem)[0])


def test_a_subclass_that_never_unwraps_is_refused(rng):
    class Hollow(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            with torch._C._DisableTorchDispatch():
                return func(*args, **kwargs or {})

    q, k, v = Torch("cpu").put_all(problems.dense(rng)).values()
    hollow = torch.Tensor._make_wrapper_subclass(Hollow, v.shape, v.stride(), 64, dtype=v.dtype)
    with pytest.raises(kiln.Error, match="subclass"):
        kiln.attention(q, k, hollow)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda x: torch._efficientzerotensor((3, *x.shape[1:]), dtype=x.dtype)[1:],
        lambda x: torch._to_functional_tensor(torch.cat([x, x]))[2:],
        lambda x: torch.nested.nested_tensor(list(x)),
        lambda x: x.float().to_mkldnn(),
    ],
    ids=["zero", "functional", "nested", "mkldnn"],
)
@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_other_tensors_with_no_memory_of_their_own_are_refused(rng, spoil):
    q, k, v = Torch("cpu").put_all(problems.dense(rng)).values()
    with pytest.raises(kiln.Error, match=r"^v "):
        kiln.attention(q, k, spoil(v))
