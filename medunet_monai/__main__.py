"""`python -m medunet_monai` is `medunet`, in the form that torchrun can start."""

from medunet_monai.cli import main

main()
