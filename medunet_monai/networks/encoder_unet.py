"""A U-Net on an image classifier, the usual baseline for pretrained encoders."""

from collections.abc import Sequence

from torch import Tensor, nn

from medunet_monai.networks.encoders import ClassifierEncoder
from medunet_monai.networks.layers import PaddedNetwork
from medunet_monai.networks.u_shape import Decoder, UpStep


class EncoderUNet(PaddedNetwork):
    """`features` are the decoder's widths. The encoder has no map of full size, so the top skip is the image itself."""

    def __init__(
        self,
        in_channels: int = 1,
        out_channels: int = 2,
        *,
        encoder: str = "resnet18",
        pretrained: str | None = None,
        features: Sequence[int] = (16, 32, 64, 128, 256),
    ) -> None:
        super().__init__(in_channels, out_channels, features, size_multiple=32)
        self.encoder = ClassifierEncoder(encoder, in_channels, pretrained)
        *skips, deepest = in_channels, *self.encoder.channels
        self.decoder = Decoder(list(map(UpStep, (*features[1:], deepest), skips, features)))
        self.classifier = nn.Conv2d(features[0], out_channels, 1)

    def logits(self, x: Tensor) -> Tensor:
        encoded = self.encoder(x)
        encoded.insert(0, x)
        return self.classifier(self.decoder(encoded)[0])
