"""Image classifiers as encoders, and their pretrained weights. Building one never fetches anything."""

import re
from typing import Any

from monai.networks.nets import ResNetBlock
from torch import Tensor, nn
from torch.nn import functional as F

from medunet_monai.errors import OptionError, import_extra
from medunet_monai.networks.layers import conv_norm

_RESNET_DEPTHS = {"resnet18": (2, 2, 2, 2), "resnet34": (3, 4, 6, 3)}
_RESNET_CHANNELS = [64, 64, 128, 256, 512]
_REDUCTIONS = [2, 4, 8, 16, 32]
_PLAIN_NAME = re.compile(r"[\w-]+")  # timm would take `hf-hub:…` or `local-dir:…` as a place to load from


class _ResNet(nn.Module):
    """With timm's names for its weights. It needs no timm, so neither does a bundle that is trained from them."""

    def __init__(self, in_channels: int, depths: tuple[int, ...]) -> None:
        super().__init__()
        self.conv1, self.bn1 = conv_norm(in_channels, _RESNET_CHANNELS[0], 7, stride=2, relu=False)
        self.layer1, self.layer2, self.layer3, self.layer4 = map(_stage, _RESNET_CHANNELS, _RESNET_CHANNELS[1:], depths)

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = [self.bn1(self.conv1(x)).relu()]
        maps.append(self.layer1(F.max_pool2d(maps[-1], 3, stride=2, padding=1)))
        maps.append(self.layer2(maps[-1]))
        maps.append(self.layer3(maps[-1]))
        maps.append(self.layer4(maps[-1]))
        return maps


def _stage(channels: int, width: int, depth: int) -> nn.Sequential:
    shortcut = None if channels == width else conv_norm(channels, width, 1, stride=2, relu=False)
    first = ResNetBlock(channels, width, 2, stride=2 if shortcut else 1, downsample=shortcut)
    return nn.Sequential(first, *(ResNetBlock(width, width, 2) for _ in range(depth - 1)))


class ClassifierEncoder(nn.Module):
    """Gives five maps, from 1/2 to 1/32 of the size. `name` is a timm architecture; `pretrained` is a tag of it."""

    def __init__(self, name: str, in_channels: int, pretrained: str | None = None) -> None:
        super().__init__()
        if not _is_plain(name):
            raise OptionError(f"encoder must be a timm architecture, such as resnet34, not {name!r}.")
        if pretrained is not None and not _is_plain(pretrained):
            raise OptionError(
                f"pretrained must be timm's tag for {name}'s weights, such as a1_in1k, not {pretrained!r}."
            )
        self.name, self.in_channels, self.pretrained = name, in_channels, pretrained
        if name in _RESNET_DEPTHS:
            self.body, self.channels = _ResNet(in_channels, _RESNET_DEPTHS[name]), _RESNET_CHANNELS
        else:
            body = _from_timm(name, in_channels, pretrained=False)
            if body.feature_info.reduction() != _REDUCTIONS:
                raise OptionError(f"encoder must give maps from 1/2 to 1/32 of the size, and {name} does not.")
            self.body, self.channels = body, body.feature_info.channels()

    def forward(self, x: Tensor) -> list[Tensor]:
        return self.body(x)


def load_pretrained(network: nn.Module) -> None:
    """Fetch and load the weights that a network's `pretrained` names. timm keeps them in the Hugging Face cache."""
    for encoder in network.modules():
        if isinstance(encoder, ClassifierEncoder) and encoder.pretrained:
            source = _from_timm(f"{encoder.name}.{encoder.pretrained}", encoder.in_channels, pretrained=True)
            encoder.body.load_state_dict(source.state_dict())


def _is_plain(name: object) -> bool:
    return isinstance(name, str) and bool(_PLAIN_NAME.fullmatch(name))


def _from_timm(name: str, in_channels: int, *, pretrained: bool) -> Any:
    timm = import_extra("timm", extra="pretrained")
    try:
        return timm.create_model(name, pretrained=pretrained, in_chans=in_channels, features_only=True)
    except Exception as error:  # timm, the hub's client and its transport have no common error type
        reason = str(error).strip().partition("\n")[0]
        raise OptionError(f"timm cannot {'fetch' if pretrained else 'build'} {name}: {reason}") from error
