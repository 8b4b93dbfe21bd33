"""Has the one parser of each binary format. It knows nothing of ONNX Runtime, and imports no other part of multiep."""
