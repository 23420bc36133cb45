import torch


class Bright(torch.nn.Module):
    """For the shipped plan: liver where a slice is bright and has a dark body around it, and no other organ."""

    def forward(self, x):
        x = x[:, :1]
        is_dim = ((x > 0.1) & (x < 0.5)).float().mean((2, 3), keepdim=True) > 0.2
        liver = torch.where((x > 0.7) & is_dim, 20.0, -20.0)
        return torch.cat([0 * x, liver, *[0 * x - 20] * 3], 1)
