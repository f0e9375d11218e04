"""What the engine cannot reach on a CPU. Each function takes keywords of `Rig`."""

from types import SimpleNamespace
from unittest import mock

import torch
from formats import RIGS
from rig import Query, Request, chain
from sglang.srt.environ import envs
from sglang.srt.layers.attention.base_attn_backend import SharedReadEnds
from sglang.srt.layers.attention.triton_backend import TritonAttnBackend
from sglang.srt.layers.radix_attention import AttentionType
from sglang.srt.model_executor.forward_batch_info import ForwardMode
from sglang.srt.models.deepseek_common.attention_backend_handler import AttentionBackendRegistry
from sglang.srt.models.deepseek_common.utils import FORWARD_ABSORB_CORE_ATTENTION_BACKENDS
from sglang.srt.runtime_context import get_context
from sglang.srt.speculative.draft_utils import DraftBackendFactory
from sglang.srt.speculative.eagle_utils import TreeMaskMode
from transformers import AutoConfig

from kiln.sglang import KilnBackend, create

LAYERS = {
    "full": {},
    "window": {"sliding_window_size": 9},
    "narrow": {"sliding_window_size": 1},  # Shorter than a path of drafts.
    "chunked": {"use_irope": True},
    "cross": {"is_cross_attention": True},
    "encoder": {"attn_type": AttentionType.ENCODER_ONLY},
    "local encoder": {"attn_type": AttentionType.ENCODER_ONLY, "sliding_window_size": 9},
}


def make(layers, cache="heads", **options):
    for name in {"dtype", "kv_dtype"} & set(options):
        options[name] = getattr(torch, options[name])
    return RIGS[cache]([LAYERS[name] for name in layers.split(",")], **options)


def eagle(topk, steps=3, nodes=6, algorithm="EAGLE"):
    return {
        "speculative_algorithm": algorithm,
        "speculative_eagle_topk": topk,
        "speculative_num_steps": steps,
        "speculative_num_draft_tokens": nodes,
    }


def ordinary(**options):
    """Prompts, a batch of a later chunk and decodes, then decodes in changing orders."""
    rig = make(**options)
    rig.prefill(37, 1, 20)
    rig.step(ForwardMode.EXTEND, [chain(2, 1, 56), chain(1, 37, 1), chain(3, 20, 1)])
    for step, rows in enumerate([(1, 2, 3), (3, 1, 2), (2, 3, 1)]):
        lengths = {1: 38, 2: 57, 3: 21}
        rig.step(ForwardMode.DECODE, [chain(row, lengths[row] + step, 1) for row in rows])
    # The scheduler must leave the table alone until every layer has read it.
    for mode in ForwardMode:
        assert rig.backend.shared_read_ends(mode).value >= SharedReadEnds.POST_REPLAY.value


def shared_prefix(**options):
    """Long enough for the schedule to read it once."""
    rig = make(**options)
    rig.table[2:, :320] = rig.table[1, :320]
    for tensor in rig.keys, rig.values:
        tensor[:, 2:, :320] = tensor[:, 1:2, :320]
    rig.prefill(322)
    rig.step(ForwardMode.EXTEND, [chain(3, 320, 2), chain(2, 320, 5)])
    rig.step(ForwardMode.DECODE, [chain(2, 325, 1), chain(1, 322, 1), chain(3, 322, 1)])


def encoder(**options):
    make(**options).prefill(37, 1, 20)


def cross(**options):
    rig = make(**options)
    encoders = {1: 21, 2: 0, 3: 7}
    rig.step(ForwardMode.EXTEND, [chain(row, 0, 4 * row, encoder=n) for row, n in encoders.items()])
    for step, rows in enumerate([(1, 2, 3), (3, 1, 2)]):
        requests = [chain(row, 4 * row + step, 1, encoder=encoders[row]) for row in rows]
        rig.step(ForwardMode.DECODE, requests)


def verify_chains(**options):
    rig = make(**options, **eagle(topk=1, nodes=4))
    rig.prefill(37, 1, 20)
    spec = SimpleNamespace(draft_token_num=4)
    for lengths in {1: 37, 3: 20}, {2: 1, 1: 39}:
        verified = [chain(row, n, 4, length=n) for row, n in lengths.items()]
        rig.step(ForwardMode.TARGET_VERIFY, verified, spec=spec)
    if not rig.padding:  # A ragged batch is never captured.
        counts = torch.tensor([1, 3], device=rig.device)
        offsets = torch.tensor([0, 1, 4], dtype=torch.int32, device=rig.device)
        spec.ragged_verify_layout = SimpleNamespace(verify_lens=counts, qo_indptr_device=offsets)
        ragged = [chain(3, 22, 1, length=22), chain(1, 40, 3, length=40)]
        rig.step(ForwardMode.TARGET_VERIFY, ragged, spec=spec)


def grown(row, prefix, parents):
    """A request whose queries are the nodes of a tree, after a prefix."""
    queries = []
    for node, parent in enumerate([None, *parents]):
        above = chain(row, prefix - 1, 1).queries[0] if parent is None else queries[parent]
        at = above.position + 1
        queries.append(Query(prefix + node, at, above.sees | {prefix + node: at}))
    return Request(row, prefix, queries)


def verify_trees(**options):
    """The mask is in the back end's buffer, then in each layout of a worker's own."""
    rig = make(**options, **eagle(topk=2))
    rig.prefill(37, 1, 22)
    trees = [0, 0, 1, 2, 3], [0, 1, 1, 0, 4], [0, 1, 2, 3, 0]
    for step, layout in enumerate([None, TreeMaskMode.QLEN_ONLY, TreeMaskMode.FULL_MASK]):
        requests = [grown(row, n, trees[(row + step) % 3]) for row, n in ((3, 22), (2, 1), (1, 37))]
        rows = [
            column in query.sees
            for request in requests
            for query in request.queries
            for column in range(
                request.length * (layout != TreeMaskMode.FULL_MASK), request.length + 6
            )
        ]
        mask = torch.tensor(rows, device=rig.device)
        if layout is None:
            assert rig.backend.verify_mask.mode == TreeMaskMode.QLEN_ONLY
            rig.backend.verify_mask.buffer[: len(mask)] = mask
            mask = rig.backend.verify_mask.buffer
        with mock.patch("kiln.sglang._backend.default_tree_mask_mode", return_value=layout):
            spec = SimpleNamespace(draft_token_num=6, custom_mask=mask)
            rig.step(ForwardMode.TARGET_VERIFY, requests, spec=spec)


def draft(topk, **options):
    """A draft model's steps, on the back ends that SGLang's own factory gives."""
    steps, page = 4, options.get("page_size", 1)
    rig = make(**options)
    get_context().override_server_args(**eagle(topk, steps)).install()
    rig.runner.is_draft_worker, rig.runner.draft_attention_backend = True, "kiln"
    factory = DraftBackendFactory(rig.runner, topk, steps)
    decode, extend = factory.create_decode_backend(), factory.create_draft_extend_backend()
    assert len(decode.attn_backends) == steps - 1
    assert isinstance(extend, TritonAttnBackend)  # Or SGLang would not capture it.

    rig.prefill(37, 1, 22)
    for depth, backend in enumerate(decode.attn_backends):
        requests = []
        for row, prefix in (3, 22), (1, 37), (2, 1):
            stride = -(-(prefix % page + steps) // page) * page
            shared = {column: column for column in range(prefix)}
            tips = [
                Query(
                    start + depth,
                    prefix + depth,
                    shared | {start + n: prefix + n for n in range(depth + 1)},
                )
                for start in range(prefix, prefix + topk * stride, stride)
            ]
            requests.append(Request(row, prefix, tips))
        rig.step(ForwardMode.DECODE, requests, planner=decode, backend=backend)
    rig.step(ForwardMode.DRAFT_EXTEND_V2, [chain(3, 22, 6), chain(2, 1, 6)], backend=extend)


def scaled_queries(**options):
    """Mistral Large 3 scales its queries only where they are absorbed, and in one part."""
    runner = make(**options).runner
    del AttentionBackendRegistry._handlers["kiln"]
    FORWARD_ABSORB_CORE_ATTENTION_BACKENDS.remove("kiln")
    for scaling in {"beta": 0.1}, None:  # The target, then a draft model.
        runner.model_config.hf_text_config.llama_4_scaling = scaling
        create(runner)
    prompt = SimpleNamespace(forward_mode=ForwardMode.EXTEND, extend_prefix_lens_cpu=[0])
    form = AttentionBackendRegistry.get_handler("kiln")(SimpleNamespace(use_dsa=False), prompt)
    assert form.name == "MLA"
    assert "kiln" not in FORWARD_ABSORB_CORE_ATTENTION_BACKENDS


def sparse(**options):
    """Each query lists some of its keys. A draft model's back ends then take a step each."""
    rig = make(**options, **eagle(topk=1))
    rig.prefill(37, 1, 20)
    rig.step(ForwardMode.EXTEND, [chain(2, 1, 26), chain(1, 37, 1), chain(3, 20, 1)])
    rig.step(ForwardMode.DECODE, [chain(3, 21, 1), chain(1, 38, 1)])

    rig.runner.is_draft_worker, rig.runner.draft_attention_backend = True, "kiln"
    factory = DraftBackendFactory(rig.runner, 1, 3)
    decode, extend = factory.create_decode_backend(), factory.create_draft_extend_backend()
    assert [backend.speculative_step_id for backend in decode.attn_backends] == [0, 1]
    for depth, backend in enumerate(decode.attn_backends):
        rig.step(ForwardMode.DECODE, [chain(2, 27 + depth, 1)], planner=decode, backend=backend)
    rig.step(ForwardMode.EXTEND, [chain(3, 22, 6), chain(2, 27, 6)], backend=extend)

    with mock.patch.object(rig.runner, "hisparse_coordinator", object()):
        assert "--enable-hisparse" in _message(lambda: create(rig.runner))
    with envs.SGLANG_DSA_FUSE_TOPK.override(False):
        assert "without its fused top-k" in _message(lambda: create(rig.runner))


class Gemma(torch.nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config = config

    def prepare_attn_masks(self, batch, input_ids, mask_dtype):
        """SGLang's leaves the images causal, for a back end that it does not know."""


def images(config, bidirectional, **options):
    """One request has two images, one has none, and one has an image that a chunk's end splits."""

    def inputs(*spans):
        return SimpleNamespace(mm_items=[SimpleNamespace(is_image=lambda: True, offsets=spans)])

    def before(batch):
        batch.extend_seq_lens_cpu, batch.extend_prefix_lens_cpu = [30, 5, 10], [4, 1, 3]
        batch.mm_inputs = [inputs((4, 18), (19, 25)), None, inputs((8, 15))]
        model.prepare_attn_masks(batch, None, mask_dtype=torch.bool)

    rig = make(**options, model=(model := Gemma(AutoConfig.for_model(**config))))
    rig.prefill(4, 1, 3)
    requests = [chain(1, 4, 30), chain(2, 1, 5), chain(3, 3, 10)]
    for query in requests[0].queries:
        for image in range(4, 19), range(19, 26):
            if bidirectional and query.position in image:
                query.sees |= {column: column for column in image}
    rig.step(ForwardMode.EXTEND, requests, before=before)
    rig.step(ForwardMode.DECODE, [chain(1, 34, 1)])


def deterministic(**options):
    """A decode has the same bits alone and in a batch."""
    rig = make(**options, enable_deterministic_inference=True, chunked_prefill_size=-1)
    rig.prefill(350, 1, 200)
    results = []
    for others in [], [chain(2, 1, 1), chain(3, 200, 1)]:
        with mock.patch("torch.randn", torch.ones):
            results.append(rig.step(ForwardMode.DECODE, [chain(1, 350, 1), *others])[0][0])
    assert torch.equal(*results)


def refusals():
    """The message that each setting gets."""
    rig = make("full")
    runner, (layer,) = rig.runner, rig.layers
    flags = get_context().override_server_args
    settings = {
        "mxfp8": mock.patch.object(runner, "kv_cache_dtype_str", "mxfp8"),
        "wide cache": mock.patch.object(runner, "kv_cache_dtype", torch.float64),
        "5d": mock.patch.object(runner.token_to_kv_pool, "kv_cache_layout", "vectorized_5d"),
        "unified": mock.patch.object(runner.kv_index_translator, "is_translating", True),
        "grok": mock.patch.object(layer, "xai_temperature_len", 1024),
        "context parallel": flags(tp_size=2, attn_cp_size=2),
        "diffusion": flags(dllm_algorithm="LowConfidence"),
        "compile": flags(enable_torch_compile=True),
        "deterministic": flags(enable_deterministic_inference=True, chunked_prefill_size=32),
    }
    messages = {}
    for name, setting in settings.items():
        with setting:
            messages[name] = _message(lambda: KilnBackend(runner))
    with mock.patch.object(runner, "use_mla_backend", True):
        with mock.patch.object(layer, "sliding_window_size", 9):
            messages["latent windows"] = _message(lambda: KilnBackend(runner))
        with mock.patch.object(runner, "kv_cache_dtype", torch.float4_e2m1fn_x2):
            with flags(**eagle(topk=2)):
                messages["FP4 trees"] = _message(lambda: KilnBackend(runner))
            with flags(enable_hierarchical_cache=True):
                messages["FP4 on the host"] = _message(lambda: KilnBackend(runner))
    messages["score_mod"] = _message(
        lambda: rig.backend.forward_extend(None, None, None, layer, None, score_mod=abs)
    )
    return messages


def _message(call):
    try:
        call()
    except ValueError as error:
        return str(error)
    return None
