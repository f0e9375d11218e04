"""SGLang's request and reply, which are the same in Python and over HTTP."""


def greedy_request(prompts, new_tokens):
    sampling = {"temperature": 0, "max_new_tokens": new_tokens, "ignore_eos": True}
    return {"input_ids": prompts, "sampling_params": sampling, "return_logprob": True}


def output_of(reply):
    about = reply["meta_info"]
    return {
        "tokens": reply["output_ids"],
        "logprobs": [entry[0] for entry in about["output_token_logprobs"]],
        "prefix_hits": about["cached_tokens"],
        "verifies": about.get("spec_verify_ct"),
    }
