"""Plans: immutable data, computed from a target, a pin and facts about the host, with no I/O."""
