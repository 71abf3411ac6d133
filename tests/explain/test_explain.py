import json

import pytest

from tests.support import SUPERRES, cli

PIXELS = 540 * 960


def explained(*arguments):
    return json.loads(cli("explain", SUPERRES, "--json", *arguments).stdout)


@pytest.mark.parametrize(("vendor", "layout"), [("nvidia", "nhwc"), ("amd", "nchw"), ("any", "nchw")])
def test_layout_follows_the_vendor(vendor, layout):
    summary = explained("--vendor", vendor)
    assert (summary["layout"], summary["operators"][0]["layout"]) == (layout, layout)
    assert [x["vendor"] for x in summary["variants"] if not x["shown"]] == ["nvidia"] * (vendor == "any")


def test_counts_multiply_adds_and_intermediates():
    written, optimised = explained("-O0"), explained()
    assert (written["macs"], optimised["macs"]) == (339_680 * PIXELS, 208_608 * PIXELS)
    assert optimised["macs_as_written"] == written["macs"]
    # Two tensors of 32 channels at twice the size must be alive together.
    assert 2 * 32 * 4 * PIXELS * 4 <= optimised["intermediate_bytes"] < written["intermediate_bytes"]
    assert [x["type"] for x in optimised["operators"]].count("DML_OPERATOR_CONVOLUTION") == 7


@pytest.mark.parametrize("ownership", ["dml", "app"])
def test_each_slot_is_bound_in_exactly_one_table(ownership):
    bindings = explained("--ownership", ownership, "-D", "height=8", "-D", "width=8")["bindings"]
    for first, second in zip(bindings["initialize"], bindings["execute"], strict=True):
        owned = ownership == "dml" and first["name"] != "image"
        assert first["name"] == second["name"]
        assert (first["kind"], second["kind"]) == (("buffer", "none") if owned else ("none", "buffer"))
    assert (bindings["execute"][0]["offset"], bindings["execute"][0]["size"]) == (0, 3 * 8 * 8 * 4)


def test_text_has_operators_passes_resources_and_bindings():
    printed = cli("explain", SUPERRES, "--precision", "fp16").output
    for expected in ("CONVOLUTION+RELU", "superres.yaml:", "fused into conv1.conv", "an estimate for DirectML", "NONE"):
        assert expected in printed


def test_prints_the_graph_after_any_pass():
    before, after = (cli("explain", SUPERRES, "--after", name).output for name in ("input", "fuse_activations"))
    assert "= relu()" in before and "= relu()" not in after and "fused_activation=relu()" in after
    mistyped = cli("explain", SUPERRES, "--after", "fuse_activation")
    assert mistyped.exit_code == 2 and "did you mean 'fuse_activations'" in mistyped.output
