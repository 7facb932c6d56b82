"""Five common architectures, made tiny, as people use them: training, a long run of it, and generating text."""

import copy
from functools import partial

from conformance._frame import Shard, main


def gpt2(**settings: object) -> object:
    import transformers

    sizes = {"n_embd": 64, "n_layer": 2, "n_head": 4, "vocab_size": 50, "bos_token_id": 0, "eos_token_id": 0}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, **settings))


def one_step(name: str, device: str) -> None:
    from conformance._models import check_training
    from tests.graphs.test_models import MODELS, example

    def build() -> object:
        model = MODELS[name]()
        # GPT-2 and BERT hand their rate of dropout straight to attention.
        for module in model.modules():
            if hasattr(module, "attn_dropout"):
                module.attn_dropout.p = 0.0
        return model

    key = "pixel_values" if name in ("vit", "resnet") else "input_ids"
    check_training(build, [{key: example(name, device, 4)} for _ in range(2)], device)


def long_run(precision: str, device: str) -> None:
    """Each token is a function of the two before it, so the loss falls. The optimiser is compiled too."""
    import torch

    ours = gpt2(use_cache=False, resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0).to(device).train()
    theirs, wide = copy.deepcopy(ours), copy.deepcopy(ours).double()
    batches = list(torch.randint(7, (2, 200, 8), device=device))
    while len(batches) < 16:
        batches.append((batches[-1] + 2 * batches[-2]) % 7)
    curves = []
    for model in (ours, theirs, wide):
        prepare = partial(torch.compile, backend="rutile", disable=model is not ours)
        # On a GPU Dynamo makes an optimiser capturable, which rounds its bias correction to fp32.
        capturable = device == "cuda" and model is not wide
        optimiser = torch.optim.AdamW(model.parameters(), lr=1e-3, foreach=True, capturable=capturable)
        forward, step, losses = prepare(model), prepare(optimiser.step), []
        for tokens in torch.stack(batches, -1):
            with torch.autocast(device, torch.bfloat16, enabled=precision == "autocast"):
                loss = forward(tokens, labels=tokens).loss
            loss.backward()
            step()
            optimiser.zero_grad()
            losses.append(loss.item())
        curves.append(torch.tensor(losses))
    got, want, exact = curves
    print(f"{precision}: loss {got[0]:.4f} to {got[-1]:.4f}. The widest gaps by step 100 and by step 200:")
    for name, gaps in [
        ("Rutile to eager", got - want),
        ("Rutile to fp64", got - exact),
        ("eager to fp64", want - exact),
    ]:
        print(f"  {name}: {gaps[:100].abs().max():.1e}, {gaps.abs().max():.1e}")
    assert want[-10:].mean() < 0.6 * want[0]
    # Training amplifies rounding, so a fault shows best in the first half.
    torch.testing.assert_close(got[:100], want[:100], rtol=0, atol=0.01 if precision == "autocast" else 1e-5)
    torch.testing.assert_close(got, want, rtol=0, atol=0.05 if precision == "autocast" else 2e-3)


def generation(setting: str, device: str) -> None:
    """The logits of every step are eager mode's, and longer prompts soon need no more compiling."""
    import torch

    from conformance._models import roughened
    from tests.graphs.test_models import MODELS

    name, cache = setting.split()
    ours = roughened(MODELS[name]().eval(), device)
    theirs, graphs = copy.deepcopy(ours), torch._dynamo.utils.counters["stats"]
    ours.forward = torch.compile(ours.forward, backend="rutile", fullgraph=True)
    settings = {"do_sample": False, "use_cache": True, "cache_implementation": cache, "disable_compile": True}
    settings |= {"min_length": 24, "max_length": 24, "output_logits": True, "return_dict_in_generate": True}
    for length in (5, 8, 11):
        before, prompt = graphs["unique_graphs"], torch.randint(1, 50, (2, length), device=device)
        mask = torch.ones_like(prompt)
        mask[0, :2] = 0
        got, want = (
            model.generate(prompt, attention_mask=mask, pad_token_id=0, **settings) for model in (ours, theirs)
        )
        torch.testing.assert_close(got.logits, want.logits, rtol=1e-3, atol=1e-3)
        assert torch.equal(got.sequences, want.sequences)
    assert graphs["unique_graphs"] == before, "the last prompt was compiled again"


CASES = {
    one_step: ["gpt2", "bert", "llama", "vit", "resnet"],
    long_run: ["fp32", "autocast"],
    generation: ["gpt2 dynamic", "llama dynamic", "llama static"],
}


def run(shard: Shard) -> None:
    from conformance._models import prepare

    cases = {f"{case.__name__}[{setting}]": (case, setting) for case in CASES for setting in CASES[case]}
    for name in shard.choose(cases):
        with shard.case(name):
            prepare()
            case, setting = cases[name]
            case(setting, shard.device)


if __name__ == "__main__":
    main(run)
