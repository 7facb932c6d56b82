"""Architectures of many kinds from transformers and timm, made tiny: forward and backward, at two sizes."""

import importlib.util
from functools import partial
from unittest import SkipTest

from conformance._frame import Shard, main

LAYERS = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
WORDS = {"vocab_size": 50, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
DECODER = {**LAYERS, **WORDS, "num_key_value_heads": 2, "use_cache": False}
WHISPER = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in
           {"layers": 1, "attention_heads": 4, "ffn_dim": 48}.items()}  # fmt: skip
WAVES = {"conv_dim": (8, 8), "conv_stride": (5, 2), "conv_kernel": (10, 3), "num_conv_pos_embeddings": 8}

# The class, its configuration, and the names of its inputs.
TRANSFORMERS = {
    "bloom": ("BloomForCausalLM", {"hidden_size": 32, "n_layer": 2, "n_head": 4, "use_cache": False, **WORDS}, "text"),
    "clip": (
        "CLIPModel",
        {"text_config": LAYERS | WORDS, "vision_config": {**LAYERS, "image_size": 16, "patch_size": 8}},
        "text small_image",
    ),
    "deberta": (
        "DebertaV2Model",
        {**LAYERS, **WORDS, "relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_buckets": 8},
        "text",
    ),
    "gemma2": ("Gemma2ForCausalLM", {**DECODER, "head_dim": 8, "sliding_window": 4}, "text"),
    "mamba": ("MambaForCausalLM", {"hidden_size": 16, "num_hidden_layers": 1, "use_cache": False, **WORDS}, "tokens"),
    "mixtral": ("MixtralForCausalLM", {**DECODER, "num_hidden_layers": 1, "num_local_experts": 4}, "text"),
    "segformer": (
        "SegformerForSemanticSegmentation",
        {"depths": [1] * 4, "hidden_sizes": [8, 8, 10, 16], "decoder_hidden_size": 8, "drop_path_rate": 0.0},
        "image",
    ),
    "t5": (
        "T5ForConditionalGeneration",
        {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 4, "dropout_rate": 0.0, **WORDS}
        | {"decoder_start_token_id": 0, "use_cache": False},
        "text labels",
    ),
    "wav2vec2": (
        "Wav2Vec2Model",
        {**LAYERS, **WAVES, "num_conv_pos_embedding_groups": 2, "apply_spec_augment": False}
        | {"attention_dropout": 0.0, "layerdrop": 0.0},
        "wave",
    ),
    "whisper": (
        "WhisperForConditionalGeneration",
        {**WHISPER, **WORDS, "d_model": 32, "num_mel_bins": 8, "max_source_positions": 10, "use_cache": False}
        | {"decoder_start_token_id": 1},
        "spectrum labels",
    ),
}
TIMM = {
    "convnextv2_atto": {"depths": (1, 1, 1, 1), "dims": (8, 16, 16, 24)},
    "densenet121": {"growth_rate": 4, "block_config": (2, 2)},
    "MlpMixer": {"img_size": 64, "num_blocks": 2, "embed_dim": 16},
    "swin_tiny_patch4_window7_224": {"img_size": 64, "window_size": 4, "embed_dim": 8, "depths": (2, 2)}
    | {"num_heads": (2, 4), "drop_path_rate": 0.0},
    "test_efficientnet": {},
    "test_nfnet": {},
}


def batch_of(kinds: str, batch: int, length: int) -> dict[str, object]:
    import torch

    tokens, mask = torch.randint(3, 50, (batch, length)), torch.ones(batch, length, dtype=torch.int64)
    mask[0, -2:] = 0
    inputs = {
        "tokens": {"input_ids": tokens},
        "text": {"input_ids": tokens, "attention_mask": mask},
        "labels": {"labels": tokens[:, 2:].contiguous()},
        "image": {"pixel_values": torch.randn(batch, 3, 64, 64)},
        "small_image": {"pixel_values": torch.randn(batch, 3, 16, 16)},
        "wave": {"input_values": torch.randn(batch, 40 * length)},
        "spectrum": {"input_features": torch.randn(batch, 8, 20)},
        "timm": {"x": torch.randn(batch, 3, 64, 64)},
    }
    return {name: tensor for kind in kinds.split() for name, tensor in inputs[kind].items()}


def from_transformers(name: str, settings: dict[str, object]) -> object:
    import transformers

    kind = getattr(transformers, name)
    return kind(kind.config_class(**settings))


def from_timm(name: str) -> object:
    if not importlib.util.find_spec("timm"):
        raise SkipTest("timm is not installed")
    import timm

    return getattr(timm.models, name)(num_classes=10, **TIMM[name])


def run(shard: Shard) -> None:
    from conformance._models import check_training

    cases = {name: (partial(from_transformers, *case[:2]), case[2]) for name, case in TRANSFORMERS.items()}
    cases |= {name: (partial(from_timm, name), "timm") for name in TIMM}
    for name in shard.choose(cases):
        with shard.case(name):
            build, kinds = cases[name]
            check_training(build, (batch_of(kinds, *sizes) for sizes in [(3, 7), (5, 10)]), shard.device)


if __name__ == "__main__":
    main(run)
