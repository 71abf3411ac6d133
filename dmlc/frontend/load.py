"""Hands a model to the frontend for its format."""

from dmlc.frontend.model import Model, Request


def is_onnx(request: Request) -> bool:
    """A path says so by its suffix. An ONNX file starts with the tag of `ir_version`, a byte that YAML forbids."""
    if request.content is None:
        return request.path.suffix.lower() == ".onnx"
    return request.content.startswith(b"\x08")


def load_model(request: Request) -> Model:
    if is_onnx(request):
        from dmlc.frontend.onnx.reader import read_onnx

        return read_onnx(request)
    from dmlc.frontend.spec.reader import read_spec

    return read_spec(request)
