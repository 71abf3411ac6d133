"""Writes a Program as C++, as a pydirectml module or as ONNX."""
