"""The one place that opens ONNX files."""
