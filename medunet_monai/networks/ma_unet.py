"""MA-Unet (Cai and Wang, arXiv:2012.10952), in our reading."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from medunet_monai.networks.attention import AttentionGate, ChannelAttention, PositionAttention
from medunet_monai.networks.layers import PaddedNetwork, Summed, concatenate, enlarge
from medunet_monai.networks.u_shape import Decoder, UpStep, pooling_encoder


class _GatedStep(UpStep):
    def __init__(self, below: int, width: int) -> None:
        super().__init__(below, width, width)
        self.gate = AttentionGate(width)

    def forward(self, below: Tensor, skip: Tensor) -> Tensor:
        x = self.up(below)
        return self.block(concatenate([x, self.gate(skip, x)]))


class MAUnet(PaddedNetwork):
    """An Attention U-Net with self-attention at the bottom, whose classifier reads every decoder level."""

    def __init__(
        self, in_channels: int = 1, out_channels: int = 2, *, features: Sequence[int] = (16, 32, 64, 128, 256)
    ) -> None:
        super().__init__(in_channels, out_channels, features)
        self.encoder = pooling_encoder(in_channels, features)
        self.attention = Summed(PositionAttention(features[-1]), ChannelAttention())
        self.decoder = Decoder([_GatedStep(below, width) for width, below in pairwise(features)])
        # A 1×1 layer on the enlarged and concatenated levels equals one on each level, enlarged and added.
        self.classifier = nn.Conv2d(features[0], out_channels, 1)
        self.lower_classifiers = nn.ModuleList(
            nn.Conv2d(width, out_channels, 1, bias=False) for width in features[1:-1]
        )

    def logits(self, x: Tensor) -> Tensor:
        encoded = self.encoder(x)
        encoded[-1] = self.attention(encoded[-1])
        decoded = self.decoder(encoded)
        scores = self.classifier(decoded[0])
        for index, classifier in enumerate(self.lower_classifiers):
            scores = scores + enlarge(classifier(decoded[index + 1]), 2 << index)
        return scores
