"""The `pins` and `cache` commands, which add and check pins, and measure and prune the cache."""
