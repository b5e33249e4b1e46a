"""The sizes of the networks. Reading them needs no torch."""

from dataclasses import dataclass, replace

from fraud_models.config.models import Size


@dataclass(frozen=True)
class Architecture:
    """With its defaults, the official FT-Transformer (Gorishniy et al., 2021)."""

    d_token: int
    n_heads: int
    n_blocks: int
    d_ffn: int
    attention_dropout: float = 0.2
    ffn_dropout: float = 0.1
    # Our departures.
    marks_missing: bool = False  # a missing number has an embedding of its own, instead of that of 0
    n_bins: int = 0  # pieces of each number's piecewise-linear embedding; with 0 it is linear
    n_mlps: int = 0  # with any, it is a TabM of so many MLPs, each d_ffn wide

    def __post_init__(self) -> None:
        for name in ("d_token", "n_heads", "n_blocks", "d_ffn"):
            if getattr(self, name) < 1:
                raise ValueError(f"{name} must be positive, got {getattr(self, name)}")
        if self.d_token % self.n_heads:
            raise ValueError(f"n_heads must divide d_token, got {self.n_heads} and {self.d_token}")
        for name in ("attention_dropout", "ffn_dropout"):
            if not 0 <= getattr(self, name) <= 0.99:
                raise ValueError(f"{name} must be from 0 to 0.99, got {getattr(self, name)}")
        if self.n_bins < 0:
            raise ValueError(f"n_bins must not be negative, got {self.n_bins}")

    def scoring_microseconds(self, n_features: int) -> float:
        """Roughly, for one row on one core: a fixed cost for each block, and 20 multiplications a nanosecond."""
        return 35 * self.n_blocks + self.products(n_features) / 20_000

    def products(self, n_features: int) -> float:
        """The multiplications that score one row."""
        if self.n_mlps:
            return self.n_mlps * self.d_ffn * (n_features * self.d_token + (self.n_blocks - 1) * self.d_ffn)
        per_token = self.d_token * (4 * self.d_token + 3 * self.d_ffn + 2 * n_features)
        return (self.n_blocks - 0.75) * n_features * per_token  # the last block has one query


_SIZES = {
    "small": Architecture(d_token=32, n_heads=2, n_blocks=2, d_ffn=64),
    "base": Architecture(d_token=64, n_heads=8, n_blocks=5, d_ffn=512),
    "large": Architecture(d_token=384, n_heads=24, n_blocks=6, d_ffn=512),
    "tabm": Architecture(d_token=8, n_heads=1, n_blocks=2, d_ffn=128, n_mlps=8),
    "tabm-small": Architecture(d_token=8, n_heads=1, n_blocks=2, d_ffn=64, n_mlps=4),
}


def architecture(size: Size, *, paper: bool) -> Architecture:
    """`base` and `large` are Table 1's; the others are ours. `paper` leaves out every departure."""
    return _SIZES[size] if paper else replace(_SIZES[size], marks_missing=True, n_bins=48)
