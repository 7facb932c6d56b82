"""Public architectures with seeded random weights, each with an input for a GPU or a CPU."""

import torch
import transformers

Example = tuple[torch.nn.Module, torch.Tensor]


def tokens(device: str) -> torch.Tensor:
    return torch.randint(1000, (16, 256) if device == "cuda" else (2, 64))


def images(device: str) -> torch.Tensor:
    return torch.randn(32 if device == "cuda" else 1, 3, 224, 224)


def distilbert(device: str) -> Example:
    return transformers.DistilBertModel(transformers.DistilBertConfig()), tokens(device)


def qwen2(device: str) -> Example:
    sizes = {"hidden_size": 896, "intermediate_size": 4864, "num_attention_heads": 14, "num_key_value_heads": 2}
    config = transformers.Qwen2Config(**sizes, num_hidden_layers=6, vocab_size=32000, use_cache=False)
    return transformers.Qwen2ForCausalLM(config), tokens(device)


def t5_encoder(device: str) -> Example:
    return transformers.T5EncoderModel(transformers.T5Config()), tokens(device)


def convnext(device: str) -> Example:
    return transformers.ConvNextModel(transformers.ConvNextConfig(layer_scale_init_value=0.1)), images(device)


CASES = {case.__name__: case for case in (distilbert, qwen2, t5_encoder, convnext)}
