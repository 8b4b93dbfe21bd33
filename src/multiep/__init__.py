"""Build, audit and package ONNX Runtime with any set of execution providers.

The public Python surface is `multiep.api`. Every other module is internal.
"""

__version__ = "0.1.0"
