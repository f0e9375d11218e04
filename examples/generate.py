"""Runs a Hugging Face model on Kiln, and checks its tokens against PyTorch's SDPA.

Usage: python examples/generate.py [MODEL]
"""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import kiln

PROMPTS = ["The capital of France is", "To fire a clay pot, first heat the kiln slowly, and then"]


def main(name: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> None:
    kiln.transformers.register()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = AutoModelForCausalLM.from_pretrained(
        name, attn_implementation="kiln", dtype=torch.float32
    ).to(device)

    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    inputs = tokenizer(PROMPTS, padding=True, return_tensors="pt").to(device)
    tokens = model.generate(**inputs, max_new_tokens=16, do_sample=False)
    for text in tokenizer.batch_decode(tokens, skip_special_tokens=True):
        print(repr(text))

    model.set_attn_implementation("sdpa")
    if not torch.equal(tokens, model.generate(**inputs, max_new_tokens=16, do_sample=False)):
        sys.exit("SDPA gives other tokens.")
    print("SDPA gives the same tokens.")


if __name__ == "__main__":
    main(*sys.argv[1:])
