"""What runs a forward pass: OpenVINO on a CPU, or torch anywhere. Users choose with `engine` and `precision`."""
