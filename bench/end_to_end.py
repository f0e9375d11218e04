"""Whole models in transformers, on Kiln and on the other attentions that run there."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from time import perf_counter
from typing import Any

import measure
import torch
import transformers
from results import Result, add_times, new_result, peer_of, reason
from supervisor import Attempt, Plan

import kiln

GROUP, ROUNDS = "transformers", 2
LLAMA_8B = {
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131072,
}
IMPLEMENTATIONS = {
    "Kiln": "kiln",
    "SDPA": "sdpa",
    "FlexAttention": "flex_attention",
    **{f"FlashAttention ({n})": f"flash_attention_{n}" for n in (2, 3, 4)},
}

Report = Callable[[Attempt | Result], None]
Prompts = list[list[int]]


@dataclass(frozen=True)
class Workload:
    count: int
    shortest: int
    longest: int
    """The prompts' lengths are spread evenly between these."""
    new_tokens: int = 1
    continuous: bool = False
    shared: int = 0
    """How many tokens, before those, all the prompts have in common."""

    def name(self) -> str:
        lengths = self.longest if self.count == 1 else f"({self.shortest} to {self.longest})"
        prefix = f" after {self.shared} shared" if self.shared else ""
        wanted = "first token" if self.new_tokens == 1 else f"{self.new_tokens} new"
        call = "generate_batch" if self.continuous else "generate"
        return f"{call}, {self.count} x {lengths}{prefix}, {wanted}"

    def prompts(self, vocabulary: int, seed: int) -> Prompts:
        dice = torch.Generator().manual_seed(seed)

        def draw(length: int) -> list[int]:
            return torch.randint(1, vocabulary, (length,), generator=dice).tolist()

        prefix = draw(self.shared)
        lengths = torch.linspace(self.shortest, self.longest, self.count).int().tolist()
        return [prefix + draw(length) for length in lengths]


WORKLOADS = (
    *(Workload(1, length, length) for length in (2048, 8192, 32768)),
    Workload(8, 512, 4096),
    Workload(1, 8192, 8192, 64),
    Workload(16, 512, 2048, 64),
    Workload(64, 128, 2048, 64, continuous=True),
    Workload(1, 32768, 32768, continuous=True),
    Workload(64, 64, 256, 64, continuous=True, shared=4096),
)


def run(plan: Plan, report: Report) -> None:
    wanted = [
        (place, workload)
        for place, workload in enumerate(WORKLOADS)
        if re.search(plan.rows, workload.name()) and (GROUP, workload.name()) not in plan.done
    ]
    model = random_model(LLAMA_8B, torch.bfloat16, "cuda") if wanted else None
    for place, workload in wanted:
        report(race(model, place, workload, plan, report))


def random_model(sizes: dict[str, Any], dtype: torch.dtype, device: str) -> Any:
    kiln.transformers.register()
    torch.manual_seed(0)
    config = transformers.LlamaConfig(**sizes, pad_token_id=0, eos_token_id=None)
    with torch.device(device):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def race(model: Any, place: int, workload: Workload, plan: Plan, report: Report) -> Result:
    peers = [name for name in IMPLEMENTATIONS if name != "Kiln" and re.search(plan.peers, name)]
    machine = f"{measure.machine(model.device.type)}, transformers {transformers.__version__}"
    result = new_result(GROUP, place, workload.name(), machine, peers)
    fastest: dict[str, tuple[float, str]] = {}
    for name in "Kiln", *peers:
        if fault := plan.broken.get((GROUP, name)):
            result["not measured"][name] = fault
            continue
        report(Attempt(result, name))
        try:
            entry = _seconds(model, IMPLEMENTATIONS[name], workload), name
        except Exception as error:
            result["not measured"][name] = reason(error)
            if name == "Kiln":
                return result
        else:
            fastest[peer_of(name)] = min(entry, fastest.get(peer_of(name), entry))
        torch.cuda.empty_cache()
    add_times(result, {name: seconds for seconds, name in fastest.values()})
    if workload.new_tokens > 1:
        result["tokens/s"] = workload.count * workload.new_tokens / fastest["Kiln"][0]
    return result


def _seconds(model: Any, implementation: str, workload: Workload) -> float:
    """Each round has new prompts, so that none is cached. A first one compiles and captures."""
    _check(model, implementation)
    rounds = [workload.prompts(model.config.vocab_size, seed) for seed in range(1 + ROUNDS)]
    serve = _serve if workload.continuous else _generate
    return median(serve(model, rounds, workload.new_tokens)[1:])


@torch.no_grad()
def _check(model: Any, implementation: str) -> None:
    """Leaves the model on this implementation, whose logits must be near eager attention's."""
    # Under 128 queries FlexAttention takes its decode kernel, which refuses so many rows.
    tokens = torch.tensor(Workload(2, 128, 128).prompts(model.config.vocab_size, 0))
    logits = []
    for name in "eager", implementation:
        model.set_attn_implementation(name)
        logits.append(model(tokens.to(model.device)).logits.float())
    if (chosen := model.config._attn_implementation) == "eager":
        raise RuntimeError(f"transformers chose {chosen}")
    # Random layers amplify rounding. Attention to the wrong keys gives an error near 1.
    if not (error := (logits[1] - logits[0]).norm() / logits[0].norm()) < 0.25:
        raise RuntimeError(f"its logits differ from eager attention's by {error:.2f}")


def _generate(model: Any, rounds: list[Prompts], new_tokens: int) -> list[float]:
    times = []
    for prompts in rounds:
        rows = [torch.tensor(prompt, device=model.device) for prompt in prompts]
        tokens = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_side="left")
        mask = tokens != 0
        mask.any().item()  # Waits for the device, as `tolist` does.
        start = perf_counter()
        options = {"max_new_tokens": new_tokens, "do_sample": False}
        model.generate(tokens, attention_mask=mask.long(), **options)[:, -1].tolist()
        times.append(perf_counter() - start)
    return times


def _serve(model: Any, rounds: list[Prompts], new_tokens: int) -> list[float]:
    """One manager takes every round, so its cache and its graphs are made off the clock."""
    # Or transformers would put FlashAttention in SDPA's place.
    keep = {"auto_switch_to_flash": False}
    if not hasattr(transformers.ContinuousBatchingConfig, "auto_switch_to_flash"):
        keep = {}
        model.set_attn_implementation(f"paged|{model.config._attn_implementation}")
    longest = max(map(len, rounds[0])) + new_tokens
    config = transformers.ContinuousBatchingConfig(
        max_requests_per_batch=len(rounds[0]), max_blocks_per_request=longest // 256 + 1, **keep
    )
    if model.device.type == "cpu":  # Where the cache would take most of the memory.
        config.num_blocks, config.max_batch_tokens = 64, 256
    greedy = transformers.GenerationConfig(do_sample=False, eos_token_id=-1)
    times = []
    with model.continuous_batching_context_manager(
        greedy, continuous_batching_config=config
    ) as manager:
        for prompts in rounds:
            start = perf_counter()
            manager.add_requests(prompts, max_new_tokens=new_tokens)
            for _ in prompts:
                _await_one(manager, new_tokens)
            times.append(perf_counter() - start)
    return times


def _await_one(manager: Any, new_tokens: int) -> None:
    while (answer := manager.get_result(timeout=1)) is None:
        if not manager.is_running():
            raise RuntimeError("transformers' manager has stopped")
    if answer.error or len(answer.generated_tokens) != new_tokens:
        raise RuntimeError(answer.error or f"a request got {len(answer.generated_tokens)} tokens")
