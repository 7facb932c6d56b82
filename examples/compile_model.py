"""A small GPT-2 with random weights, compiled, then checked and timed against eager PyTorch."""

import time

import rutile
import torch
import transformers
from rutile.testing import do_bench


@torch.no_grad()
def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    sizes = {"n_layer": 4, "n_embd": 256, "n_head": 4, "vocab_size": 8192}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0, use_cache=False)
    model = transformers.GPT2LMHeadModel(config).to(device).eval()
    tokens = torch.randint(config.vocab_size, (4, 128), device=device)

    fast = torch.compile(model, backend="rutile")
    start = time.perf_counter()
    logits = fast(tokens).logits
    first_call = time.perf_counter() - start
    torch.testing.assert_close(logits, model(tokens).logits, rtol=1e-4, atol=1e-4)

    ours, eager = (
        do_bench(call, rep=1000, return_mode="median") for call in (lambda: fast(tokens), lambda: model(tokens))
    )
    print(rutile.explain(model, tokens))
    print(f"GPT-2 compiled on {device} matches eager PyTorch. Its first call took {first_call:.1f} s.")
    print(f"Rutile {ours:.2f} ms, eager {eager:.2f} ms: {eager / ours:.2f} times eager's speed.")


if __name__ == "__main__":
    main()
