"""What NVIDIA's GPUs, drivers and libraries can do together."""
