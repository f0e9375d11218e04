import numpy as np
import pytest
import torch

import backends

pytest.register_assert_rewrite("reference")


@pytest.fixture(params=backends.on_cpu() + backends.on_gpu(), ids=str)
def backend(request):
    return request.param


@pytest.fixture(params=backends.on_gpu(), ids=str)
def gpu(request):
    return request.param


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def pytorch(request):
    torch.compiler.reset()  # It compiles one function only so many times.
    # Vector code would cost Inductor many seconds of probing and of headers.
    quick = {"cpp.vec_isa_ok": False, "cpp_cache_precompile_headers": False}
    with torch._inductor.config.patch(quick):
        yield backends.Torch(request.param)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
