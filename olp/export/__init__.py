"""Models for other languages. It needs the extra ``onnx``."""

import importlib.util as _util

if _util.find_spec("onnx") is None:
    raise ImportError('olp.export needs onnx. In olp\'s folder: pip install ".[onnx]"')

from olp.export._onnx import to_onnx

__all__ = ["to_onnx"]
