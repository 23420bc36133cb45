"""Every network, and every variant of one, as small as it can be made."""

from functools import partial

import medunet_monai as medunet

NARROW = (6, 8, 8, 12, 12)
NETWORKS = {
    "MU-Net": partial(medunet.MUNet, features=NARROW),
    "MEDU-Net+": partial(medunet.MEDUNetPlus, features=NARROW),
    **{
        f"inner {kind}": partial(medunet.MEDUNetPlus, features=NARROW, inner_nodes=kind)
        for kind in ("pointwise", "block")
    },
    **{
        f"no {part}": partial(medunet.MEDUNetPlus, features=NARROW, **{part: False})
        for part in ("inception_encoder", "layer_skips", "multiscale_decoder")
    },
    "MultiResUNet": partial(medunet.MultiResUNet, features=NARROW),
    "UNet++": partial(medunet.UNetPlusPlus, features=NARROW),
    "V-Net": medunet.VNet,
    "CE-Net": partial(medunet.CENet, encoder="resnet18"),
    "SegNet": partial(medunet.SegNet, features=NARROW),
    "MA-Unet": partial(medunet.MAUnet, features=NARROW),
    "MDU-Net": partial(medunet.MDUNet, features=NARROW),
    "DIU-Net": partial(medunet.DIUNet, features=NARROW),
    "MECAU-Net": partial(medunet.MECAUNet, features=NARROW),
    "encoder U-Net": partial(medunet.EncoderUNet, features=NARROW),
}
