"""Whole architectures, made tiny: all but their products, convolutions and attention runs in Rutile's kernels."""

import pytest
import torch
import transformers as hf

SMALL = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
TOKENS = {"vocab_size": 50, "bos_token_id": 0, "eos_token_id": 0}

MODELS = {
    "gpt2": lambda: hf.GPT2LMHeadModel(hf.GPT2Config(n_embd=32, n_layer=2, n_head=4, use_cache=False, **TOKENS)),
    "bert": lambda: hf.BertModel(hf.BertConfig(**SMALL, **TOKENS)),
    "llama": lambda: hf.LlamaForCausalLM(hf.LlamaConfig(num_key_value_heads=2, use_cache=False, **SMALL, **TOKENS)),
    "vit": lambda: hf.ViTModel(hf.ViTConfig(image_size=32, patch_size=8, **SMALL)),
    "resnet": lambda: hf.ResNetModel(hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[2, 1])),
}
TOLERANCE = {"rtol": 1e-3, "atol": 1e-3}


@pytest.fixture(autouse=True)
def exact_convolutions():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def build(name, device):
    """Fresh weights hide faults, since biases are 0, gains are 1 and attention is flat."""
    model = MODELS[name]().eval().to(device)
    for weight in model.state_dict().values():
        if weight.is_floating_point():
            weight.add_(0.2 * torch.rand_like(weight) - 0.1)
    return model


def example(name, device, batch=2, length=10):
    is_image = name in ("vit", "resnet")
    return (
        torch.randn(batch, 3, 32, 32, device=device) if is_image else torch.randint(50, (batch, length), device=device)
    )


@pytest.mark.parametrize("name", MODELS)
def test_no_fallback(fused, device, name):
    model = build(name, device)
    fused(lambda x: model(x).to_tuple(), example(name, device), then=[(example(name, device),)], **TOLERANCE)


@pytest.mark.parametrize("name", ["gpt2", "llama", "resnet"])
def test_any_batch_and_length(plans, native, name):
    model = build(name, native)
    first, second = example(name, native, 5, 10), example(name, native, 6, 17)
    for axis in range(1 if name == "resnet" else 2):
        torch._dynamo.mark_dynamic(first, axis)
    compiled = torch.compile(model, backend="rutile", fullgraph=True)
    with torch.no_grad():
        for x in (first, second):
            torch.testing.assert_close(compiled(x)[0], model(x)[0], **TOLERANCE)
    assert len(plans) == 1


def test_padding_and_a_cache(native):
    model, tokens = build("gpt2", native), example("gpt2", native)
    mask = torch.ones_like(tokens)
    mask[0, :3] = 0

    def two_steps(forward):
        prompt = forward(tokens[:, :-1], attention_mask=mask[:, :-1], use_cache=True)
        step = forward(tokens[:, -1:], attention_mask=mask, past_key_values=prompt.past_key_values, use_cache=True)
        return prompt.logits[:, 3:], step.logits

    with torch.no_grad():
        torch.testing.assert_close(two_steps(torch.compile(model, backend="rutile")), two_steps(model), **TOLERANCE)
