"""Turns specs and ONNX models into graphs."""
