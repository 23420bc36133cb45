"""2D segmentation networks. Each takes any image size and returns logits."""
