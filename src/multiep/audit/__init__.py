"""The audit. The scan reads the files and freezes what it finds, and the rules judge those facts."""
