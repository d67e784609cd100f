"""The ONNX Runtime back end and the ONNX export."""
