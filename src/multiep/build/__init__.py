"""Compiles ONNX Runtime: composes upstream's command, checks the host, runs the command, and recovers from failures."""
