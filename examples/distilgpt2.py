"""Compiles the pretrained distilgpt2 with Rutile, and checks its logits against eager mode's.

    python examples/distilgpt2.py

It needs `transformers`, downloads the model (350 MB) on first use, and runs on a GPU if there is one.
"""

import time
from collections.abc import Callable

import rutile
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "distilbert/distilgpt2"
PROMPT = "Rutile is a mineral made of titanium and oxygen. It is found in the United"


def milliseconds(call: Callable[[], torch.Tensor], repeat: int) -> float:
    start = time.perf_counter()
    for _ in range(repeat):
        logits = call()
    # Reading a number waits for a GPU to finish.
    logits[0, 0, 0].item()
    return (time.perf_counter() - start) / repeat * 1e3


@torch.no_grad()
def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    model = AutoModelForCausalLM.from_pretrained(NAME).to(device)
    inputs = tokenizer(PROMPT, return_tensors="pt").to(device)

    compiled = torch.compile(model, backend="rutile")
    first = milliseconds(lambda: compiled(**inputs).logits, repeat=1)
    got, want = compiled(**inputs).logits, model(**inputs).logits
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)

    print(rutile.explain(model, **inputs))
    print(f"\n{PROMPT}[{tokenizer.decode(got[0, -1].argmax())}]")
    print(f"The logits agree with eager mode's to {(got - want).abs().max():.1e}.")
    ours, eager = (milliseconds(lambda fn=fn: fn(**inputs).logits, repeat=20) for fn in (compiled, model))
    print(
        f"On the {device}: {ours:.1f} ms compiled and {eager:.1f} ms eager, after a first call of {first / 1e3:.1f} s."
    )


if __name__ == "__main__":
    main()
