"""Families of models, against their eager attention and against what `kiln prewarm` lists for them.

KILN_TEST_FAMILIES names others, with commas between, or is `all`. Of all, those that do not build
small are skipped.
"""

import inspect
import json
import os
import re
import warnings
from dataclasses import dataclass, field

import pytest
import torch
import transformers
from torch.utils._pytree import tree_leaves

import kiln
import tiny_models

kiln.transformers.register()

USUAL = (
    # These select keys.
    *("axk2", "deepseek_v32", "glm_moe_dsa", "hy_v4"),
    # Their layers' is_causal disagrees with their masks, in some use.
    *("pegasus_x", "gemma4", "gemma4_text", "gemma4_unified", "gemma4_unified_text", "t5gemma2"),
    *("paligemma", "colpali", "blt_global_transformer", "phi4_multimodal_vision"),
    *("bert-generation", "camembert", "data2vec-text", "electra", "ernie", "roberta", "roc_bert"),
    *("roberta-prelayernorm", "xlm-roberta", "xlm-roberta-xl", "xmod", "doge", "moshi", "umt5"),
    # These look a layer's class up by the implementation's name.
    *("git", "sam", "sam_hq_vision_model", "deepseek_ocr2", "deepseek_vl_hybrid"),
    *("gpt_neo", "data2vec-vision"),
    # These pass unusual keywords or masks.
    *("moonshine_streaming_encoder", "nemotron_asr_streaming_encoder", "minimax_m3_vl_text"),
    *("lfm3_vl_vision", "gemma3", "qwen2_5_vl"),
    # Their configs hide a shape from prewarm.
    *("granite_swa", "granitemoe_swa", "deepseek_v4", "mimo_v2_flash", "llama4_text", "zamba2"),
    *("falcon", "glm5_next_text", "inkling_text", "laguna", "openai_privacy_filter", "flint"),
    *("dots3_note_text", "kosmos_2_text_model"),
)
# The oldest version lacks these.
NEWER = "lfm3_vl_vision", "flint", "dots3_note_text"
# What each that cannot use Kiln is told. So is any model that computes all of its attention itself.
REFUSED = {
    "inkling2": "^sinks asks for",
    "minimax_m3": "^block_indices asks for",
}
# These take the additive mask for a boolean one, so SDPA is their reference.
EAGER_GIVES_NAN = "nemotron3_5_asr|nemotron_asr_streaming(_encoder)?"
# Why each asks for a shape that prewarm does not list.
UNLIKE_PREWARM = {
    "blt_global_transformer": "it takes its mask from a caller",
    "colpali": "prewarm warns that it does not read vlm_config",
    "diffusion_gemma": "its window layers have no mask, for a canvas that is within the window",
    "jetmoe": "it copies each KV head, which an engine would not",
    "moshi": "it leaves its window out of its mask",
    "qwen2_audio_encoder": "prewarm refuses a config with only encoder_attention_heads",
    "segformer": "prewarm refuses a list of heads",
    "videoprism_vision_model": "its pooling head has a head dim of its own",
}
CHOSEN = os.environ.get("KILN_TEST_FAMILIES")
if CHOSEN == "all":
    FAMILIES = tiny_models.families()
elif CHOSEN:
    FAMILIES = CHOSEN.split(",")
else:
    FAMILIES = [name for name in USUAL if name not in NEWER or name in tiny_models.families()]


def uses_of(model, inputs):
    """Ways to run a model, by name. Each gives tensors, with none of a padded position."""
    takes = inspect.signature(model.forward).parameters
    uses = {"plain": lambda model: model(**inputs)}
    if "input_ids" not in inputs or "attention_mask" not in takes:
        return uses
    generates = model.can_generate()
    seen = torch.ones_like(inputs["input_ids"])
    seen[1, slice(4) if generates and "decoder_input_ids" not in inputs else slice(-4, None)] = 0
    padded = inputs | {"attention_mask": seen}

    def with_padding(model):
        result = tensors_in(model(**padded))[0]
        if result.dim() == 3 and "decoder_input_ids" not in inputs:
            length = min(result.shape[1], seen.shape[1])
            return result[:, -length:][seen[:, -length:] == 1]
        return result

    def generate(inputs, **options):
        options |= {"max_new_tokens": 2, "min_new_tokens": 2, "do_sample": False, "num_beams": 1}
        options |= {"return_dict_in_generate": True, "output_logits": True, "disable_compile": True}
        return lambda model: model.generate(**inputs, **options).logits

    uses["padded"] = with_padding
    if generates:
        uses["generation"] = generate(padded)
        unpadded = inputs | {"attention_mask": torch.ones_like(seen)}
        uses["static cache"] = generate(unpadded, cache_implementation="static")
    if generates and "pixel_values" in takes and "pixel_values" not in inputs:
        tokens = inputs["input_ids"]
        uses["images"] = lambda model: model(**inputs | tiny_models.with_images(model, tokens))
    if "logits_to_keep" in takes:
        uses["last logits"] = lambda model: model(**inputs, logits_to_keep=3).logits
    return uses


def tensors_in(result):
    if isinstance(result, dict):
        result = [value for name, value in result.items() if "attentions" not in name]
    return [x for x in tree_leaves(result) if isinstance(x, torch.Tensor) and x.is_floating_point()]


@torch.no_grad()
def outcome(use, model):
    torch.manual_seed(0)
    return tensors_in(use(model))


def stock_outcomes(config):
    """Each use that transformers itself can run, with its result."""
    implementation = "sdpa" if re.fullmatch(EAGER_GIVES_NAN, config.model_type) else "eager"
    model, failure = tiny_models.build(config, implementation), ValueError("no input is known")
    for inputs in tiny_models.inputs_for(model):
        results = {}
        for name, use in uses_of(model, inputs).items():
            try:
                results[name] = use, outcome(use, model)
            except Exception as error:
                failure = error
                if not results:
                    break
        if results:
            return results
    raise failure


def mask_kind(mask, q_len):
    """As an engine would have it, from what the first sequence sees. None for any other pattern."""
    if mask is None:
        return "full"
    seen = mask[0, 0] if mask.dtype == torch.bool else mask[0, 0] > -1e4
    if seen.all():
        return "full"
    ahead = torch.arange(q_len) - torch.arange(q_len)[:, None]
    size = int(seen[-1].sum())
    patterns = {
        "causal": [ahead <= 0],
        "window": [(ahead <= 0) & (ahead > -size), ahead.abs() < size],
        "chunks": [(ahead <= 0) & (-ahead <= torch.arange(q_len)[:, None] % 5)],
    }
    return next((kind for kind in patterns for p in patterns[kind] if torch.equal(seen, p)), None)


@dataclass
class Trial:
    family: str
    config: transformers.PreTrainedConfig
    expected: dict
    actual: dict = field(default_factory=dict)
    shapes: set = field(default_factory=set)
    """What the language model's layers asked for, in a prefill with no padding."""
    called: bool = False
    said: str = ""
    error: Exception | None = None

    def is_of_language_model(self, layer):
        main = getattr(self.config, "text_config", self.config)
        return type(getattr(layer, "config", self.config)) is type(main)

    def run(self):
        attend = transformers.AttentionInterface()["kiln"]

        def record(layer, query, key, value, attention_mask, **keywords):
            result = attend(layer, query, key, value, attention_mask, **keywords)
            self.called = True
            if not self.actual and self.is_of_language_model(layer):
                sizes = query.shape[1], key.shape[1], query.shape[3], value.shape[3]
                flags = (keywords.get(name) is not None for name in ("softcap", "s_aux"))
                self.shapes.add((*sizes, *flags, mask_kind(attention_mask, query.shape[2])))
            return result

        transformers.AttentionInterface.register("kiln", record)
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                model = tiny_models.build(self.config, "kiln")
            self.said = "\n".join(str(warning.message) for warning in caught)
            for name, (use, _) in self.expected.items():
                self.actual[name] = outcome(use, model)
        except Exception as error:
            self.error = error
        finally:
            transformers.AttentionInterface.register("kiln", attend)


@pytest.fixture(scope="module", params=FAMILIES)
def trial(request):
    try:
        config = tiny_models.tiny_config(request.param)
        trial = Trial(request.param, config, stock_outcomes(config))
    except Exception as error:
        if CHOSEN != "all" or request.param in USUAL:
            raise
        pytest.skip(f"it does not run small: {error!r:.200}")
    trial.run()
    return trial


def test_it_gives_what_eager_attention_does(trial):
    refusal = next((text for name, text in REFUSED.items() if trial.family.startswith(name)), None)
    if isinstance(trial.error, kiln.Error):
        assert re.search(refusal or "computes attention itself", str(trial.error))
        return
    if trial.error:
        raise trial.error
    if not trial.called and "computes attention itself" not in trial.said:
        assert trial.family not in USUAL
        pytest.skip("no layer calls an attention implementation")
    for name, (_, expected) in trial.expected.items():
        for ours, theirs in zip(trial.actual[name], expected, strict=True):
            scale = max(1.0, float(theirs.nan_to_num(0, 0, 0).abs().max())) if theirs.numel() else 1
            torch.testing.assert_close(
                ours, theirs, rtol=0, atol=1e-4 * scale, msg=f"{name}: {{}}".format
            )


def test_prewarm_lists_the_shapes_that_it_asks_for(trial, new_cli, tmp_path):
    if not trial.shapes or trial.family in UNLIKE_PREWARM:
        pytest.skip(UNLIKE_PREWARM.get(trial.family, "no layer of its own calls Kiln"))
    trial.config.to_json_file(tmp_path / "config.json")
    result = new_cli()("prewarm --dry-run --json", tmp_path)
    fields = "q_heads", "kv_heads", "head_dim", "v_head_dim", "softcap", "sinks"
    listed = {
        (*(shape[name] for name in fields), "chunks" if shape.get("variant") else shape["mask"])
        for shape in json.loads(result.stdout)
    }
    # Of any other mask it can only warn, unless that keeps an encoder's sequences apart.
    # An indexer's mask is listed as lists of keys.
    warned = "warning" in result.stderr or '"keys"' in result.stdout
    listed |= {(*shape[:-1], None) for shape in listed if warned or shape[-1] == "full"}
    assert trial.shapes <= listed
