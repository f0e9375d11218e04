"""transformers' continuous batching on Kiln, against eager attention over each whole sequence."""

import collections
import copy
import gc
import json
import os
import subprocess
import sys
import types

import pytest
import torch
import transformers
from transformers.generation.continuous_batching import initialization
from transformers.generation.continuous_batching.input_outputs import ContinuousBatchingIOs
from transformers.generation.continuous_batching.model_runner import ModelRunner
from transformers.models.auto import modeling_auto

import kiln
import tiny_models
from kiln.transformers import _pages
from kiln.transformers._batching import _Inputs
from tiny_models import MODELS, TINY, tiny

kiln.transformers.register()

EVERYTHING = os.environ.get("KILN_TEST_ENGINES") == "all"
deep = pytest.mark.skipif(not EVERYTHING, reason="needs KILN_TEST_ENGINES=all")
NEWER = hasattr(transformers.ContinuousBatchingConfig, "page_size")
latents = pytest.mark.skipif(not NEWER, reason="this version has no cache for latents")
DECODERS = sorted(
    modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.keys()
    - modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES.keys()
)
PAGE_SIZE, NEW_TOKENS = 4, 7
SMALL = {
    "page_size" if NEWER else "block_size": PAGE_SIZE,
    "num_blocks": 256,
    "max_batch_tokens": 16,
    "max_requests_per_batch": 3,
}
# More requests than a step takes, and some longer than it. The last two start as the first does.
PREFIX = list(range(20, 38))
PROMPTS = [[*PREFIX, 5], [7], list(range(50, 91)), [9, 8, 7], [*PREFIX, 1, 2, 3], PREFIX[:13]]


@pytest.fixture(autouse=True)
def _no_collections(monkeypatch):
    """A manager's clean-up would take longer than its work."""
    monkeypatch.setattr(gc, "collect", int)


def shrunk(family, implementation="kiln"):
    return tiny_models.build(tiny_models.tiny_config(family), implementation)


def configs(model, generation=(), **settings):
    options = {"max_new_tokens": NEW_TOKENS, "do_sample": False, **dict(generation)}
    return (
        transformers.GenerationConfig(**options, eos_token_id=-1),
        transformers.ContinuousBatchingConfig(**SMALL | settings, return_logprobs=True),
    )


def serve(model, prompts=PROMPTS, **settings):
    answers = model.generate_batch(prompts, *configs(model, **settings), progress_bar=False)
    return list(answers.values())


def manage(model, prompts, count, **settings):
    """Every request is there from the first step."""
    manager = model.init_continuous_batching(*configs(model, **settings))
    manager.add_requests(prompts)
    manager.start()
    try:
        return [manager.get_result(timeout=60) for _ in range(count)]
    finally:
        manager.stop()


@torch.no_grad()
def assert_as_eager(model, answers, count=None, greedy=True):
    assert [answer.error for answer in answers] == [None] * (count or len(PROMPTS))
    model = copy.deepcopy(model)
    model.set_attn_implementation("eager")
    for answer in answers:
        new = torch.tensor(answer.generated_tokens, device=model.device)
        tokens = torch.tensor([answer.prompt_ids + answer.generated_tokens], device=model.device)
        expected = model(tokens).logits[0, -1 - NEW_TOKENS : -1].log_softmax(-1)
        assert not greedy or torch.equal(new, expected.argmax(-1))
        chosen = expected.gather(1, new[:, None])[:, 0].cpu()
        torch.testing.assert_close(torch.tensor(answer.logprobs), chosen, rtol=0, atol=1e-4)


@pytest.fixture
def calls(monkeypatch):
    """The arguments of each call of Kiln, and of each step's inputs."""
    calls = collections.defaultdict(list)

    def watch(owner, name, note):
        function = getattr(owner, name)

        def spy(*args, **kwargs):
            calls[name].append(note(*args))
            return function(*args, **kwargs)

        monkeypatch.setattr(owner, name, spy)

    watch(kiln, "attention_paged", lambda q, k, v, table, lens, *_: (len(q), table.tolist()))
    watch(kiln, "schedule", lambda *_: None)
    watch(kiln, "write_cache", lambda *_: None)
    watch(
        ContinuousBatchingIOs,
        "get_model_kwargs",
        lambda io, *_: (io.max_kv_read, io.attention_mask),
    )
    return calls


@pytest.fixture
def as_for_graphs(monkeypatch):
    """Pads each step, and runs it as a capture and its replays would.

    A replay has the Python objects of the first step with its key, and the buffers' new values.
    """
    graphs, create, compute = {}, ModelRunner.__init__, ModelRunner.compute_batch

    def padded(runner, *args, **kwargs):
        create(runner, *args, **kwargs)
        runner.pad_inputs = True

    def replayed(runner, model, inputs):
        compute(
            runner, model, graphs.setdefault(runner.inputs_and_outputs._get_graph_key(), inputs)
        )

    monkeypatch.setattr(ModelRunner, "__init__", padded)
    monkeypatch.setattr(ModelRunner, "compute_batch", replayed)
    return graphs


@pytest.mark.parametrize("kind", ["llama", "gemma2", "gpt_oss"])
def test_it_gives_what_eager_attention_does(pytorch, kind):
    model = tiny(kind, pytorch.device)
    if kind == "gpt_oss":  # No graph can capture PyTorch's grouped products in fp32.
        model.set_experts_implementation("batched_mm")
    assert_as_eager(model, serve(model))
    assert model.config._attn_implementation == "kiln"


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("warmup", [False, True])
def test_a_busy_gpu_loses_no_step(monkeypatch, warmup):
    """Zeros that nothing waits for would land between the first step's copy and its pass."""
    clear, compute = ContinuousBatchingIOs._reset_static_tensors, ModelRunner.compute_batch
    cycles = 20_000_000

    def clear_late(inputs, full_reset=False):
        if inputs.device.type == "cuda":
            torch.cuda._sleep(cycles)
        clear(inputs, full_reset)

    def compute_later(runner, model, inputs):
        with torch.cuda.stream(runner.inputs_and_outputs.compute_stream):
            torch.cuda._sleep(4 * cycles)
        compute(runner, model, inputs)

    monkeypatch.setattr(ContinuousBatchingIOs, "_reset_static_tensors", clear_late)
    monkeypatch.setattr(ModelRunner, "compute_batch", compute_later)
    model = tiny("llama", "cuda")
    answers = model.generate_batch(PROMPTS, *configs(model), progress_bar=False, warmup=warmup)
    assert_as_eager(model, list(answers.values()))


@pytest.mark.parametrize("window", [2, 4, 8, 11, 100])
def test_windows_around_the_size_of_a_page_and_of_a_step(window):
    fields = {"sliding_window": window, "layer_types": ["sliding_attention"] * 2}
    model = tiny("gemma2", "cpu", **TINY | MODELS["gemma2"] | fields)
    assert_as_eager(model, serve(model))


def test_each_step_is_planned_once_and_reads_shared_pages_in_place(calls):
    model, prompts = tiny("llama", "cpu"), [[*PREFIX, own] for own in (1, 2, 3)]
    assert_as_eager(model, manage(model, prompts, 3), count=3)
    steps = calls["get_model_kwargs"]
    assert steps == [(0, None)] * len(calls["schedule"]), "a step gathers keys, or has a mask"
    assert len(calls["attention_paged"]) == len(calls["write_cache"]) == 2 * len(steps)
    computed = sum(tokens for tokens, _ in calls["attention_paged"]) // 2
    assert computed == 3 * (len(PREFIX) + NEW_TOKENS) - 2 * 16
    last_table = calls["attention_paged"][-1][1]
    assert [len(set(pages)) for pages in zip(*last_table, strict=True)][:5] == [1, 1, 1, 1, 3]


@pytest.mark.parametrize("kind", ["llama", "gpt_oss"])
def test_padded_steps_can_be_replayed(as_for_graphs, calls, kind):
    model = tiny(kind, "cpu")
    answers = serve(model, q_padding_interval_size=8, max_requests_per_batch=5)
    assert_as_eager(model, answers)
    assert 0 < len(as_for_graphs) < len(calls["get_model_kwargs"]) / 2


def test_a_request_may_outgrow_the_table(as_for_graphs):
    model = tiny("llama", "cpu")
    assert_as_eager(model, serve(model, max_blocks_per_request=2))


@pytest.mark.parametrize("kind", ["llama", "gemma2"])
def test_requests_fork(kind):
    model, sampled = tiny(kind, "cpu"), {"do_sample": True, "num_return_sequences": 2, "top_k": 0}
    assert_as_eager(model, manage(model, PROMPTS[:3], 6, generation=sampled), count=6, greedy=False)


def test_the_hosts_inputs_are_copied_to_the_devices(monkeypatch):
    """As asynchronous batching does, which needs a GPU."""
    create, get, twins = _Inputs.__init__, _Inputs.get_model_kwargs, {}

    def create_two(host, **arguments):
        twins[host] = object.__new__(_Inputs)
        for each in host, twins[host]:
            create(each, **arguments)

    def from_the_twin(host, use_padding=False):
        host._transfer_inputs(twins[host], None)
        return get(twins[host], use_padding)

    monkeypatch.setattr(_Inputs, "__init__", create_two)
    monkeypatch.setattr(_Inputs, "get_model_kwargs", from_the_twin)
    model = tiny("gemma2", "cpu")
    assert_as_eager(model, serve(model))


def test_the_devices_inputs_are_cleared_before_any_step_is_copied(monkeypatch):
    events, gpu = [], torch.device("cuda", 1)

    def clear(inputs, cache):
        inputs.device = gpu
        events.append("clear")

    def stream_of(device):
        return types.SimpleNamespace(synchronize=lambda: events.append(device))

    monkeypatch.setattr(ContinuousBatchingIOs, "__init__", clear)
    monkeypatch.setattr(_pages, "take_over", lambda _: [])
    monkeypatch.setattr(torch.cuda, "current_stream", stream_of)
    _Inputs.__init__(object.__new__(_Inputs), cache=None)
    assert events == ["clear", gpu]


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_beside_a_gpu_graphs_are_the_default_except_on_the_cpu(monkeypatch, device):
    model = tiny("llama", device)
    if NEWER:
        monkeypatch.setattr(initialization, "get_accelerator_graph_name", lambda: "CUDAGraph")
    else:
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    settings = model.init_continuous_batching(*configs(model)).continuous_batching_config
    assert [*settings.use_cuda_graph, settings.use_async_batching] == [device != "cpu"] * 3


@pytest.mark.filterwarnings("ignore:The `paged|` prefix")
def test_the_paged_spelling_with_a_manager():
    model, tokens = tiny("llama", "cpu"), torch.tensor(PROMPTS[:1])
    expected = model(tokens).logits
    model.set_attn_implementation("paged|kiln")
    assert_as_eager(model, manage(model, PROMPTS, len(PROMPTS)))
    assert torch.equal(model(tokens).logits, expected)


def test_another_implementation_is_left_alone(calls):
    model = tiny("llama", "cpu")
    model.set_attn_implementation("paged|eager")
    assert_as_eager(model, serve(model))
    assert list(calls) == ["get_model_kwargs"]


@latents
def test_latent_attention():
    model = shrunk("deepseek_v3")
    assert_as_eager(model, serve(model))


def test_a_layer_that_attends_twice_with_other_values_is_refused():
    [answer] = serve(tiny("diffllama", "cpu", **TINY), PROMPTS[:1])
    cause = "to other keys or values" if NEWER else "as layer 0 where its cache expects layer 1"
    assert answer.error.startswith(f"DiffLlamaAttention attends {cause}")


def test_a_model_that_reads_its_mask_is_refused():
    [answer] = serve(tiny("doge", "cpu", **TINY), PROMPTS[:1])
    assert answer.error.startswith("the model reads its attention mask")


@pytest.mark.skipif(not NEWER, reason="this version raises in the thread of its manager")
def test_a_kind_of_layer_that_transformers_cannot_batch_is_named():
    model = shrunk("llama4_text")
    with pytest.raises(ValueError, match="chunked_attention"):
        manage(model, PROMPTS[:1], 1)


@deep
def test_a_compiled_model():
    model, how = tiny("gemma2", "cpu"), transformers.CompileConfig(backend="eager", mode=None)
    assert_as_eager(model, serve(model, varlen_compile_config=how, decode_compile_config=how))


@deep
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("family", DECODERS if EVERYTHING else ["llama"])
def test_a_family_that_transformers_can_batch_is_served_or_refused(family):
    prompts = PROMPTS[:2] + PROMPTS[3:5]
    try:
        model = shrunk(family, "eager")
        model.set_attn_implementation("paged|eager")
        assert_as_eager(model, serve(model, prompts), len(prompts))
    except Exception as error:
        pytest.skip(f"transformers' own attention cannot batch it: {error!r:.200}")
    model = shrunk(family)
    answers = serve(model, prompts)
    if family in ("diffllama", "doge", "jetmoe"):
        assert "so Kiln cannot batch it continuously" in answers[0].error
    else:
        assert_as_eager(model, answers, len(prompts))


SERVER = """
import json, sys, torch, transformers, kiln
kiln.transformers.register()
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1], attn_implementation="kiln")
settings, prompts = json.loads(sys.argv[2])
tokens, rows = torch.tensor([prompts[0]] * 2), []
left_padded = torch.ones_like(tokens).triu()
for cache in None, "static":
    for mask in torch.ones_like(tokens), left_padded, left_padded.flip(1):
        options = {"cache_implementation": cache, "max_new_tokens": 2, "disable_compile": True}
        rows.append(model.generate(tokens, attention_mask=mask, **options)[0, -2:].tolist())
model.generate(tokens[:1, :1], max_new_tokens=2), model(tokens[:, :3])  # Within any window.
config = transformers.ContinuousBatchingConfig(**settings)
answers = model.generate_batch(prompts, None, config, max_new_tokens=2, progress_bar=False)
print(json.dumps([rows, [answer.error or answer.generated_tokens for answer in answers.values()]]))
"""


@pytest.mark.parametrize(
    "kind",
    [
        "gemma2",
        *(pytest.param(kind, marks=deep) for kind in ("llama", "mistral", "gpt_oss")),
        pytest.param("deepseek_v3", marks=[deep, latents]),
    ],
)
def test_prewarm_lists_exactly_what_serving_asks_for(new_cli, tmp_path, kind):
    """CI prewarms into the cache of the other tests, which have the same kernels."""
    (tiny(kind, "cpu") if kind in MODELS else shrunk(kind)).save_pretrained(tmp_path)
    cli, record = new_cli(), tmp_path / "record.jsonl"
    if not EVERYTHING:
        cli.env["KILN_CACHE_DIR"] = os.environ["KILN_CACHE_DIR"]
    prewarm = "prewarm --for transformers"
    if kind in MODELS:  # Kiln reads no page of latents.
        prewarm += f" --page-size {PAGE_SIZE}"
    cli(prewarm, tmp_path)
    output = subprocess.check_output(
        [sys.executable, "-c", SERVER, tmp_path, json.dumps([SMALL, PROMPTS])],
        env=cli.env | {"KILN_NO_COMPILE": "1", "KILN_RECORD": str(record)},
    )
    rows, answers = json.loads(output)
    assert rows[0] == rows[1] == rows[3] == rows[4] == answers[0]
    assert [len(answer) for answer in answers] == [2] * len(PROMPTS)

    def shapes(*words):
        return sorted(map(json.dumps, cli.json(*words, "--dry-run")))

    assert shapes("prewarm", record) == shapes(prewarm, tmp_path)
