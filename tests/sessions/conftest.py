import pytest

import dmlc


@pytest.fixture(params=["cpu", "cuda", "directml"])
def device(request):
    """Each device's own code: `cuda`'s on PyTorch's CPU build, and `directml`'s on the stand-in."""
    if request.param == "directml":
        return request.getfixturevalue("directml_device")
    return dmlc.open_device(request.param, **({"torch_device": "cpu"} if request.param == "cuda" else {}))
