import numpy as np
import pytest
import torch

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
