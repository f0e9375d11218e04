"""The masks that the plug-in does not build, against those that transformers would have."""

import itertools
import os

import pytest
import torch
import transformers
from torch.overrides import TorchFunctionMode
from transformers import masking_utils as stock

import kiln
from kiln.transformers._lazy_mask import LazyMask
from tiny_models import TINY, tiny

kiln.transformers.register()

FUNCTIONS = {
    "causal": stock.causal_mask_function,
    "bidirectional": stock.bidirectional_mask_function,
    "window": stock.sliding_window_causal_mask_function(3),
    "window both ways": stock.sliding_window_bidirectional_mask_function(2),
    "chunks": stock.chunked_causal_mask_function(4, torch.tensor([0, 3])),
    "two windows": stock.and_masks(
        stock.sliding_window_causal_mask_function(5), stock.sliding_window_overlay(2)
    ),
}
PADDINGS = {
    "none": None,
    "ones": ["111111111"] * 2,
    "left": ["111111111", "000111111"],
    "right": ["111110000", "111111111"],
    "holes": ["011001011", "111111110"],
    "empty": ["000000000", "001111100"],
}
# Queries, keys, and the position of the first of each.
PLACES = (
    (9, 9, 0, 0),
    (4, 9, 5, 0),
    (3, 5, 6, 4),  # A sliding cache.
    (4, 12, torch.tensor(5), 0),  # A static one.
    (4, 12, 2, 0),
    (1, 9, 8, 0),
    (9, 4, 0, 0),
    (3, 4, 0, 5),  # No query sees a key.
)


def padding(name):
    return PADDINGS[name] and torch.tensor([[c == "1" for c in row] for row in PADDINGS[name]])


def arguments(function, padded="none", place=PLACES[0], **more):
    sizes = dict(zip(("q_length", "kv_length", "q_offset", "kv_offset"), place, strict=True))
    return dict(sizes, batch_size=2, mask_function=function, attention_mask=padding(padded), **more)


def make(**arguments):
    return stock.AttentionMaskInterface()["kiln"](config=transformers.LlamaConfig(), **arguments)


def assert_attends_as(mask, expected):
    torch.manual_seed(0)
    q, (k, v) = (
        torch.randn(2, 4, expected.shape[2], 16),
        torch.randn(2, 2, 2, expected.shape[3], 16),
    )
    actual, _ = transformers.AttentionInterface()["kiln"](torch.nn.Module(), q, k, v, mask)
    wanted = torch.nn.functional.scaled_dot_product_attention(q, k, v, expected, enable_gqa=True)
    torch.testing.assert_close(actual, wanted.transpose(1, 2))


def assert_means(mask, expected):
    """To Kiln, whole and in part, with nothing built; and then to whoever reads it."""
    part = ..., slice(-2, None), slice(1, None)
    assert_attends_as(mask.contiguous().to("cpu"), expected)
    assert_attends_as(mask[part], expected[part])
    assert mask.shape[2] == 1 or mask.whole.built is None
    assert torch.equal(mask, expected)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_known_mask_means_what_transformers_would_build(function):
    for padded, place in itertools.product(PADDINGS, PLACES):
        given = arguments(FUNCTIONS[function], padded, place)
        assert_means(make(**given), stock.sdpa_mask(**given, allow_is_causal_skip=False))


@pytest.mark.parametrize("kind", ["causal", "sliding_window_causal", "chunked_causal"])
def test_packed_documents_mean_what_transformers_would_build(kind):
    positions = torch.tensor([[0, 1, 2, 3, 4, 0, 0, 1, 2], [5, 6, 0, 1, 2, 3, 4, 5, 6]])
    masks = []
    for name in "kiln", "sdpa":
        config = transformers.LlamaConfig(attn_implementation=name)
        config.sliding_window = config.attention_chunk_size = 3
        create = getattr(stock, f"create_{kind}_mask")
        masks.append(create(config, torch.empty(2, 9, 1), None, None, position_ids=positions))
    assert_means(*masks)


@pytest.mark.parametrize(
    "function",
    [
        stock.or_masks(stock.causal_mask_function, lambda b, h, q, k: k < 4),
        stock.and_masks(stock.causal_mask_function, lambda b, h, q, k: (q + k) % 2 == 0),
        stock.and_masks(FUNCTIONS["chunks"], stock.chunked_overlay(3, torch.tensor([0, 0]))),
        stock.packed_sequence_mask_function(torch.tensor([[1, 1, 0, 0, 1, 2, 2, 0, 0]] * 2)),
    ],
    ids=["prefix", "stripes", "two chunks", "unsorted documents"],
)
def test_any_other_mask_is_built(function):
    given = arguments(function, "left", use_vmap=True, allow_is_causal_skip=False)
    mask = make(**given)
    assert not isinstance(mask, LazyMask)
    assert_attends_as(mask, stock.sdpa_mask(**given))


def test_a_mask_keeps_the_offset_that_a_static_cache_then_advances():
    given = arguments(FUNCTIONS["causal"], place=(4, 12, torch.tensor(5), 0))
    mask, expected = make(**given), stock.sdpa_mask(**given, allow_is_causal_skip=False)
    given["q_offset"].add_(4)
    assert_means(mask, expected)


def test_a_mask_moves_to_another_device_unbuilt():
    mask = make(**arguments(FUNCTIONS["window"], "holes"))
    moved = mask.to("meta", non_blocking=True)
    assert (moved.device.type, moved.whole.built, mask.whole.built) == ("meta", None, None)


class Waits(TorchFunctionMode):
    """Counts the calls that would wait for a GPU."""

    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        names = "item", "tolist", "equal", "nonzero", "__bool__", "__int__", "__index__"
        self.count += function.__name__ in names
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("function", ["causal", "window", "chunks", "bidirectional"])
def test_only_a_prompt_with_a_padding_mask_waits_for_the_device_and_once(function):
    static_decode = 1, 12, torch.tensor(8), 0
    for padded, place in itertools.product(PADDINGS, (*PLACES, static_decode)):
        q, k = torch.randn(2, 4, place[0], 16), torch.randn(2, 2, place[1], 16)
        with Waits() as waits:
            mask = make(**arguments(FUNCTIONS[function], padded, place))
            transformers.AttentionInterface()["kiln"](torch.nn.Module(), q, k, k, mask)
        assert waits.count == (padded != "none" and place[0] > 1)


def peak_bytes(run):
    with torch.no_grad(), torch.profiler.profile(profile_memory=True) as profile:
        run()
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(itertools.accumulate(event.nbytes() for event in events))


def long_inputs(use, length):
    at = torch.arange(length)[None]
    inputs = {"input_ids": at % 98 + 1}
    if use == "packed":
        return inputs | {"position_ids": at % 300, "use_cache": False}
    seen = {"left": at > 50, "right": at < length - 50, "holes": at % 7 != 3}.get(use)
    return inputs | {"attention_mask": seen}


LONG = 32768 if os.environ.get("KILN_TEST_ENGINES") == "all" else 2048
ONE_LAYER = TINY | {"num_hidden_layers": 1, "max_position_embeddings": LONG}
CHUNKED = {"attention_chunk_size": 64, "num_local_experts": 1, "intermediate_size_mlp": 32}


@pytest.mark.parametrize(
    ("kind", "fields", "use"),
    [
        *(("llama", {}, use) for use in ("plain", "left", "right", "holes", "packed", "static")),
        *(("mistral", {"sliding_window": 64}, use) for use in ("plain", "left", "packed")),
        ("llama4_text", CHUNKED, "left"),
        ("bert", {}, "right"),
    ],
)
def test_memory_is_linear_in_the_length(kind, fields, use):
    """From half the length, so that even a mask of a byte for each pair would show."""
    auto = transformers.AutoModel if kind == "bert" else transformers.AutoModelForCausalLM
    model = tiny(kind, "cpu", auto, **ONE_LAYER, **fields)

    def run(length):
        if use != "static":
            return model(**long_inputs(use, length))
        options = {"max_new_tokens": 2, "cache_implementation": "static", "disable_compile": True}
        return model.generate(**long_inputs("left", length - 2), **options)

    half, whole = peak_bytes(lambda: run(LONG // 2)), peak_bytes(lambda: run(LONG))
    assert 1.8 * half < whole < 2.02 * half
