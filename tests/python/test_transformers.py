"""attn_implementation="kiln", against the implementations that transformers has."""

import runpy
from pathlib import Path

import pytest
import torch
import transformers
from torch._subclasses import FakeTensor, FakeTensorMode
from transformers.masking_utils import create_causal_mask

import kiln
import tiny_models
from tiny_models import MODELS, TINY, tiny

kiln.transformers.register()

PADDINGS = {
    "none": [[1] * 9, [1] * 9],
    "left": [[1] * 9, [0] * 4 + [1] * 5],
    "right": [[1] * 6 + [0] * 3, [1] * 9],
    "holes": [[0, 1, 1, 0, 0, 1, 0, 1, 1], [1] * 8 + [0]],
}


def batch(device, padding="none"):
    mask = torch.tensor(PADDINGS[padding], device=device)
    return {"input_ids": torch.randint_like(mask, 1, 99) * mask, "attention_mask": mask}


def assert_as_eager(model, run, tolerance=1e-4):
    """Gives what `run` does with Kiln."""
    before = kiln.stats()
    actual = run()
    assert kiln.stats() != before
    # Each stack of an encoder-decoder has a config of its own.
    for part in model.modules():
        if isinstance(part, transformers.PreTrainedModel):
            part.set_attn_implementation("eager")
    before = kiln.stats()
    torch.testing.assert_close(actual, run(), rtol=tolerance, atol=tolerance)
    assert kiln.stats() == before
    return actual


def generate(model, **inputs):
    """The logits of each step."""
    options = {"max_new_tokens": 4, "do_sample": False, "disable_compile": True}
    return model.generate(
        **inputs, **options, return_dict_in_generate=True, output_logits=True
    ).logits


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("kind", MODELS)
def test_prefill(pytorch, kind, padding):
    model, inputs = tiny(kind, pytorch.device), batch(pytorch.device, padding)
    assert_as_eager(model, lambda: model(**inputs).logits[inputs["attention_mask"] == 1])


@pytest.mark.parametrize("cache", [None, "static"])
@pytest.mark.parametrize(
    ("kind", "padding"),
    [*((kind, padding) for kind in MODELS for padding in ("none", "left")), ("llama", "right")],
)
def test_generation(pytorch, kind, padding, cache):
    model, inputs = tiny(kind, pytorch.device), batch(pytorch.device, padding)
    assert_as_eager(model, lambda: generate(model, **inputs, cache_implementation=cache))


@pytest.mark.parametrize("kind", ["llama", "mistral"])
def test_a_prompt_in_pieces(pytorch, kind):
    model, tokens = tiny(kind, pytorch.device), batch(pytorch.device)["input_ids"]
    assert_as_eager(model, lambda: generate(model, input_ids=tokens, prefill_chunk_size=4))


def test_packed_documents(pytorch):
    model, tokens = tiny("llama", pytorch.device), batch(pytorch.device)["input_ids"][:1]
    positions = torch.tensor([[0, 1, 2, 3, 0, 1, 0, 1, 2]], device=pytorch.device)
    assert_as_eager(model, lambda: model(tokens, position_ids=positions, use_cache=False).logits)


def test_a_mask_of_the_users(pytorch):
    model, tokens = tiny("llama", pytorch.device), batch(pytorch.device)["input_ids"]
    hidden = (torch.rand(2, 1, 9, 9) < 0.5) & ~torch.eye(9, dtype=torch.bool)
    mask = (hidden * torch.finfo(torch.float32).min).to(pytorch.device)
    assert_as_eager(model, lambda: model(tokens, attention_mask=mask).logits)


@torch.inference_mode()
def test_a_mask_that_is_changed_in_place_is_read_again(pytorch):
    model, inputs = tiny("llama", pytorch.device), batch(pytorch.device, "right")
    tokens, padding = inputs.values()
    mask = create_causal_mask(model.config, model.get_input_embeddings()(tokens), padding, None)
    before = model(tokens, attention_mask=mask).logits
    mask[:, :, 3:, :2] = False
    after = model(tokens, attention_mask=mask).logits
    assert not torch.allclose(before, after)
    torch.testing.assert_close(after, model(tokens, attention_mask=mask.clone()).logits)


def test_an_encoder_decoder_with_a_position_bias(pytorch):
    sizes = {"vocab_size": 99, "d_model": 32, "d_kv": 16, "d_ff": 32, "num_layers": 1}
    auto = transformers.AutoModelForSeq2SeqLM
    model = tiny("t5", pytorch.device, auto, **sizes, num_heads=2, decoder_start_token_id=0)
    inputs = batch(pytorch.device, "right")
    inputs["decoder_input_ids"] = inputs["input_ids"][:, :3]
    assert_as_eager(model, lambda: generate(model, **inputs))


def test_a_model_that_knows_only_additive_masks(pytorch):
    sizes = {"vocab_size": 99, "d_model": 32, "decoder_layers": 1, "decoder_attention_heads": 2}
    model, inputs = tiny("bigbird_pegasus", pytorch.device, **sizes), batch(pytorch.device)
    assert_as_eager(model, lambda: model(**inputs).logits)


def test_autocast(pytorch):
    model, inputs = tiny("llama", pytorch.device), batch(pytorch.device)
    with torch.autocast(pytorch.device, torch.float16):
        assert_as_eager(model, lambda: model(**inputs).logits, tolerance=3e-2)


def test_a_model_compiles_whole(pytorch):
    model = tiny("mistral", pytorch.device, **TINY | MODELS["mistral"] | {"num_hidden_layers": 1})
    inputs = batch(pytorch.device, "left")

    def run():  # The first makes its mask inside the graph, and the second is given one.
        return model(**inputs).logits, generate(model, **inputs, cache_implementation="static")

    expected = run()
    model.forward = torch.compile(model.forward, fullgraph=True, backend="eager")
    torch.testing.assert_close(run(), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("whole", [True, False])
def test_an_unbuilt_mask_is_made_in_a_graph_or_passed_to_one(pytorch, whole):
    model = tiny("llama", pytorch.device, **TINY | {"num_hidden_layers": 1})
    tokens = batch(pytorch.device)["input_ids"]

    def run():
        return [model(tokens[:, :length], use_cache=False).logits for length in (9, 5)]

    expected = run()
    part = model if whole else model.model.layers[0]
    part.forward = torch.compile(part.forward, fullgraph=True, backend="aot_eager")
    with torch.no_grad():
        torch.testing.assert_close(run(), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "padding", "expected"),
    [
        ("llama", "none", "{'causal': True}"),
        ("mistral", "none", "{'window': (4, 0)}"),
        ("mistral", "left", "{'variant': Variant(first_key="),
        ("llama", "right", "{'variant': Variant(first_key="),
        ("llama", "holes", "{'variant': Variant(mask='seen[b][kv_idx]', first_key="),
    ],
)
def test_only_visible_keys_are_worked_on(monkeypatch, kind, padding, expected):
    calls = []

    def spy(q, k, v, scale, softcap, sinks, **mask):
        calls.append(repr(mask))
        return kiln.attention(q, k, v, **mask)

    monkeypatch.setattr(kiln.transformers, "attention", spy)
    tiny(kind, "cpu")(**batch("cpu", padding))
    assert [call[: len(expected)] for call in calls] == [expected] * 2


def test_what_kiln_lacks_is_refused():
    model, inputs = tiny("llama", "cpu", **TINY, attention_dropout=0.1), batch("cpu")
    with pytest.raises(kiln.Error, match=r"^Kiln has no backward pass"):
        model(**inputs, labels=inputs["input_ids"]).loss.backward()
    with pytest.raises(kiln.Error, match=r"^output_attentions asks for"):
        model(**inputs, output_attentions=True)
    with pytest.raises(kiln.Error, match=r"^dropout is 0.1"):
        model.train()(**inputs)
    with pytest.warns(RuntimeWarning, match="BloomConfig"):
        model = tiny("bloom", "cpu", vocab_size=99)
    with pytest.raises(kiln.Error, match=r"^the model of BloomConfig computes attention itself"):
        model(**inputs)


def attend(mask=None, layer=None, **keywords):
    """What the plug-in gives for 9 tokens, and a function that gives what a mask should."""
    torch.manual_seed(0)
    q, k, v = torch.randn(1, 4, 9, 16), *torch.randn(2, 1, 2, 9, 16)
    function = transformers.AttentionInterface()["kiln"]
    actual, _ = function(layer or torch.nn.Module(), q, k, v, mask, **keywords)
    sdpa = torch.nn.functional.scaled_dot_product_attention
    return actual, lambda mask: sdpa(q, k, v, mask, enable_gqa=True).transpose(1, 2)


def unbuilt_mask():
    config = transformers.LlamaConfig(attn_implementation="kiln")
    return create_causal_mask(config, torch.empty(1, 9, 1), None, None)


CAUSAL = torch.ones(1, 1, 9, 9, dtype=torch.bool).tril()
MASKS = {"none": lambda: None, "unbuilt": unbuilt_mask, "built": CAUSAL.clone}


@pytest.mark.parametrize("mask", MASKS)
def test_indices_select_among_the_keys_that_the_mask_shows(mask):
    indices = torch.tensor([[[i, 0, 5, 5, -1, 9] for i in range(9)]], dtype=torch.int32)
    chosen = torch.eye(9, dtype=torch.bool)
    chosen[:, [0, 5]] = True
    actual, expected = attend(MASKS[mask](), indices=indices)
    torch.testing.assert_close(actual, expected(CAUSAL & chosen))


@pytest.mark.parametrize("mask", MASKS)
def test_cu_seq_lens_keep_documents_apart(mask):
    bounds = torch.tensor([0, 4, 4, 6, 9], dtype=torch.int32)
    together = torch.block_diag(*(torch.ones(n, n) for n in (4, 2, 3))).bool()
    actual, expected = attend(MASKS[mask](), cu_seq_lens_q=bounds, cu_seq_lens_k=bounds)
    torch.testing.assert_close(actual, expected(CAUSAL & together))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"stride": 2}, "^Module passes stride, which Kiln does not know"),
        ({"block_indices": torch.zeros(1)}, "^block_indices asks for"),
        ({"sliding_window": 4}, "^sliding_window is 4, with no mask"),
        ({"cu_seq_lens_q": torch.tensor([0, 9])}, "^cu_seq_lens_q and cu_seq_lens_k go together"),
    ],
)
def test_a_keyword_that_is_not_honoured_is_named(keywords, message):
    with pytest.raises(kiln.Error, match=message):
        attend(**keywords)


def test_a_keyword_of_the_users_can_be_ignored():
    kiln.transformers.register(ignore=["request_id"])
    actual, expected = attend(request_id=7, unset=None)
    torch.testing.assert_close(actual, expected(CAUSAL))


def test_a_causal_mask_outranks_the_layers_flag():
    layer = torch.nn.Module()
    layer.is_causal = False
    for mask, seen in (unbuilt_mask(), CAUSAL), (None, None):
        actual, expected = attend(mask, layer)
        torch.testing.assert_close(actual, expected(seen))


def test_a_causal_mask_is_built_for_whoever_reads_or_writes_it():
    for index in (slice(None), slice(None), slice(-3, None)), (..., slice(2, 7)), (0, 0, 4):
        assert torch.equal(unbuilt_mask()[index], CAUSAL[index])
    assert torch.equal(torch.cat([unbuilt_mask()] * 2), torch.cat([CAUSAL] * 2))
    mask, changed = unbuilt_mask(), CAUSAL.clone()
    for each in mask, changed:
        each[..., 3:, :2].fill_(False)
    actual, expected = attend(mask)
    torch.testing.assert_close(actual, expected(changed))


def test_a_causal_mask_of_fake_tensors_is_a_plain_one():
    with FakeTensorMode():
        assert isinstance(unbuilt_mask(), FakeTensor)


@pytest.mark.parametrize("kind", ["llama", "gemma4_text"])
def test_a_causal_mask_is_not_built_for_kiln(monkeypatch, kind):
    """Gemma 4 slices it, for the layers that work only on the last tokens."""
    config = tiny_models.tiny_config(kind)
    config.sliding_window = 100
    monkeypatch.setattr(
        "kiln.transformers._lazy_mask.built", lambda mask: pytest.fail("it was built")
    )
    before = kiln.stats()
    tiny_models.build(config, "kiln")(batch("cpu")["input_ids"], logits_to_keep=3)
    assert kiln.stats() != before


@pytest.mark.parametrize(
    ("kind", "part"),
    [("git", "GitSelfAttention"), ("sam", "SamVisionSdpaAttention"), ("wavlm", "WavLMConfig")],
)
def test_a_part_that_does_not_use_kiln_is_named(kind, part):
    with pytest.warns(RuntimeWarning, match=f"{part} computes attention itself"):
        tiny_models.build(tiny_models.tiny_config(kind), "kiln")


def real_model():
    """Its name and its answer. Some mirrors of the hub lack SmolLM2, so GPT-2 stands in."""
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        transformers.AutoConfig.from_pretrained(name)
    except OSError:
        return "openai-community/gpt2", "France is the capital of the French Republic"
    return name, "Paris"


def test_a_real_model_gives_the_tokens_that_sdpa_does(capsys):
    name, answer = real_model()
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "generate.py")
    before = kiln.stats()
    example["main"](name)
    assert kiln.stats()["memory_hits"] > before["memory_hits"]
    printed = capsys.readouterr().out
    assert answer in printed
    assert printed.endswith("SDPA gives the same tokens.\n")
