"""What scanners and cameras do to any image: shading, exposure, blur and noise."""

import torch
from torch import Tensor
from torch.nn import functional as F

from medunet_monai.augmentation.random_batch import RandomIntensity, chance, log_uniform, smooth_field, uniform


class RandShadingd(RandomIntensity):
    """A smooth bias field."""

    def __init__(self, *, prob: float = 0.4, strength: float = 0.5) -> None:
        super().__init__(prob=prob)
        self.strength = strength

    def change(self, image: Tensor, label: Tensor) -> Tensor:
        return image * (smooth_field(image, image.shape[2:], knots=4) * uniform(image, 0, self.strength)).exp()


class RandExposured(RandomIntensity):
    """Gamma and gain."""

    def __init__(self, *, prob: float = 0.7, gamma: float = 1.4, gain: float = 1.35) -> None:
        super().__init__(prob=prob)
        self.gamma, self.gain = gamma, gain

    def change(self, image: Tensor, label: Tensor) -> Tensor:
        curved = (image.abs() + 1e-8) ** log_uniform(image, self.gamma)  # a power of exactly 0 is slow on CPUs
        return image.sign() * curved * log_uniform(image, self.gain)


class RandResolutiond(RandomIntensity):
    """Blurs each axis by its own amount, as coarse pixels and reformats do, or sharpens, as thin slices do."""

    def __init__(self, *, prob: float = 0.3, sigma: float = 1.6) -> None:
        super().__init__(prob=prob)
        self.sigma = sigma

    def change(self, image: Tensor, label: Tensor) -> Tensor:
        reach = round(2.5 * self.sigma)
        taps = torch.arange(-reach, reach + 1, device=image.device)
        blurred = image.transpose(0, 1)  # samples become groups
        for shape, padding in (((-1, 1), (reach, 0)), ((1, -1), (0, reach))):
            sigma = uniform(image, 0.4, 1).square() * self.sigma
            kernel = (-0.5 * (taps.view(shape) / sigma).square()).clamp(min=-30).exp()
            blurred = F.conv2d(blurred, kernel / kernel.sum((2, 3), keepdim=True), padding=padding, groups=len(image))
        blurred = blurred.transpose(0, 1)
        return torch.where(chance(image, 0.2), 2 * image - blurred, blurred)


class RandNoised(RandomIntensity):
    def __init__(self, *, prob: float = 0.3, std: float = 0.07) -> None:
        super().__init__(prob=prob)
        self.std = std

    def change(self, image: Tensor, label: Tensor) -> Tensor:
        return image + torch.randn_like(image) * uniform(image, 0, self.std) * (image != 0)
