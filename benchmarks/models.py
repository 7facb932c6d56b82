"""Public architectures with seeded random weights, each with inputs for a GPU or a CPU."""

from dataclasses import dataclass

import torch
import transformers


@dataclass
class Case:
    """One run calls the module on each input in turn. Its first result is checked."""

    module: torch.nn.Module
    inputs: list[torch.Tensor]
    dtype: torch.dtype | None = None
    """By default bf16 on a GPU and fp32 on a CPU."""


def tokens(device: str) -> list[torch.Tensor]:
    return [torch.randint(1, 1000, (16, 256) if device == "cuda" else (2, 64))]


def images(device: str) -> list[torch.Tensor]:
    return [torch.randn(32 if device == "cuda" else 1, 3, 224, 224)]


def distilbert(device: str) -> Case:
    return Case(transformers.DistilBertModel(transformers.DistilBertConfig()), tokens(device))


def qwen2(device: str) -> Case:
    sizes = {"hidden_size": 896, "intermediate_size": 4864, "num_attention_heads": 14, "num_key_value_heads": 2}
    config = transformers.Qwen2Config(**sizes, num_hidden_layers=6, vocab_size=32000, use_cache=False)
    return Case(transformers.Qwen2ForCausalLM(config), tokens(device))


def t5_encoder(device: str) -> Case:
    return Case(transformers.T5EncoderModel(transformers.T5Config()), tokens(device))


def convnext(device: str) -> Case:
    return Case(transformers.ConvNextModel(transformers.ConvNextConfig(layer_scale_init_value=0.1)), images(device))


def mobilenet(device: str) -> Case:
    return Case(transformers.MobileNetV2Model(transformers.MobileNetV2Config(initializer_range=0.1)), images(device))


class Decoder(torch.nn.Module):
    """One step of decoding, which always starts from the same cache."""

    def __init__(self, model: torch.nn.Module, batch: int, past: int) -> None:
        super().__init__()
        self.model, config = model, model.config
        heads, width = config.num_key_value_heads, config.hidden_size // config.num_attention_heads
        self.past = torch.nn.Buffer(torch.randn(config.num_hidden_layers, 2, batch, heads, past, width))

    def forward(self, token: torch.Tensor) -> tuple[torch.Tensor, ...]:
        cache = transformers.DynamicCache([(keys, values) for keys, values in self.past])
        logits = self.model(token, past_key_values=cache, use_cache=True).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def decoding(device: str) -> Case:
    batch = 16 if device == "cuda" else 1
    return Case(Decoder(qwen2(device).module, batch, past=512), [torch.randint(1000, (batch, 1))])


class Padded(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: torch.Tensor) -> object:
        return self.model(tokens, attention_mask=tokens != 0)


def padded_batch(device: str) -> Case:
    batch, length = (16, 512) if device == "cuda" else (4, 128)
    lengths = torch.linspace(length // 8, length, batch)[:, None]
    padded = torch.randint(1, 1000, (batch, length)) * (torch.arange(length) < lengths)
    return Case(Padded(distilbert(device).module), [padded])


def changing_lengths(device: str) -> Case:
    batch = 16 if device == "cuda" else 1
    return Case(distilbert(device).module, [torch.randint(1000, (batch, length)) for length in (96, 23, 150, 61)])


def distilbert_bf16(device: str) -> Case:
    return Case(distilbert(device).module, tokens(device), torch.bfloat16)


ARCHITECTURES = distilbert, qwen2, t5_encoder, convnext, mobilenet
CASES = {case.__name__: case for case in (*ARCHITECTURES, decoding, padded_batch, changing_lengths, distilbert_bf16)}
