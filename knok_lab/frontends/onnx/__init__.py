"""ONNX models as Graphs. `onnx` is slow to import, so only `from_onnx` loads this."""
