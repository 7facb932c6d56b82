"""The back end of `torch.compile`. No other package of Rutile knows PyTorch's private interfaces."""

__all__: list[str] = []
