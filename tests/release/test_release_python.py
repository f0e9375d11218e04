"""A call that the release's Python package took is still taken, and means the same."""

import dataclasses
import inspect
import json
import pkgutil
import subprocess
import sys
from inspect import Parameter
from pathlib import Path

import pytest

RELEASED = json.loads((Path(__file__).parent / "interface/python.json").read_text())


def parameters_of(function):
    """Each by its name, as `kind` or `kind=default`."""
    return {
        p.name: p.kind.name.lower() + ("" if p.default is Parameter.empty else f"={p.default!r}")
        for p in inspect.signature(function).parameters.values()
    }


def members_of(kind):
    """The attributes of a class, or the keys of a `TypedDict`."""
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return {*dir(kind), *getattr(kind, "__annotations__", ()), *(field.name for field in fields)}


@pytest.mark.parametrize("name", RELEASED["signatures"])
def test_signature(name):
    released, today = RELEASED["signatures"][name], parameters_of(pkgutil.resolve_name(name))

    def positional(parameters):
        return [name for name, kind in parameters.items() if kind.startswith("positional")]

    assert positional(today)[: len(positional(released))] == positional(released)
    for parameter, was in released.items():
        if was.startswith("var_"):
            assert was in today.values()
            continue
        kind, _, default = today[parameter].partition("=")
        assert kind in (was.partition("=")[0], "positional_or_keyword")
        assert was.partition("=")[2] in ("", default)
    for parameter in today.keys() - released.keys():
        assert "=" in today[parameter] or today[parameter].startswith("var_"), parameter


@pytest.mark.parametrize("name", RELEASED["members"])
def test_members(name):
    assert set(RELEASED["members"][name].split()) <= members_of(pkgutil.resolve_name(name))


@pytest.mark.parametrize("name", RELEASED["exports"])
def test_exports(name):
    assert set(RELEASED["exports"][name].split()) <= set(pkgutil.resolve_name(name).__all__)


def test_the_error_is_a_runtime_error_with_a_code():
    import kiln

    assert issubclass(kiln.Error, RuntimeError)
    assert kiln.Error("message", "cache").code == "cache"
    assert isinstance(kiln.__version__, str)


def test_the_keywords_that_no_signature_lists(kiln):
    program = """
import kiln, numpy as np

report = kiln.prewarm(
    topology="paged", q_heads=4, kv_heads=2, head_dim=8, v_head_dim=8, page_size=2, dtype="fp32",
    kv_dtype="auto", mask="causal", softcap=False, alibi=False, sinks=False, rope="none", tp=2,
    target="cpu", prefill="cpu", decode="cpu", variant=None, merge=False,
)
shape = kiln.Shape(topology="paged", q_heads=2, kv_heads=1, head_dim=8, page_size=2, mask="causal")
kernel = kiln.get_kernel(shape, "fp32", "cpu")
new, pages = np.ones((1, 1, 8), np.float32), np.zeros((2, 1, 2, 1, 8), np.float32)
out = kernel(
    np.zeros((1, 2, 8), np.float32), *pages, k_new=new, v_new=new, causal=True,
    cu_seqlens_q=np.int32([0, 1]), block_table=np.int32([[0]]), cache_lens=np.int32([1]),
)
print(report.failures, kiln.stats()["compiles"] == report.compiled, out.mean())
"""
    said = subprocess.check_output([sys.executable, "-c", program], env=kiln.env, text=True)
    assert said == "{} True 0.5\n"
