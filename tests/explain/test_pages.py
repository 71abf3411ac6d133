"""The pages, as headless Chromium lays them out and runs them."""

import html
import json
import re
import subprocess

import numpy as np

from tests.support import cli, spec_for, tool

HOSTILE = '</title></script><img src=x onerror="window.hacked=1"><b>&amp;'


def in_chromium(page, script):
    """What `script` returns once the page has loaded."""
    probe = f"<script>onload = () => document.body.textContent = JSON.stringify((() => {{ {script} }})())</script>"
    probed = page.with_name("probed.html")
    probed.write_text(page.read_text(encoding="utf-8").replace("</body>", f"{probe}</body>"), encoding="utf-8")
    options = ["--headless", "--no-sandbox", "--disable-background-networking", "--window-size=1280,900", "--dump-dom"]
    command = [tool("chromium"), *options, f"--user-data-dir={page.parent / 'profile'}", probed.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    return json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))


def test_a_thousand_nodes_can_be_searched_and_names_stay_text(tmp_path):
    nodes = {"n0": {"op": "abs"}, "n1": {"op": "neg"}}
    nodes |= {f"n{i}": {"op": "sub", "in": [f"n{i - 1}", f"n{max(i - 7, 0)}"]} for i in range(2, 999)}
    model, page = tmp_path / "big.yaml", tmp_path / "big.html"
    model.write_bytes(spec_for({"x": np.zeros(4, np.float32)}, nodes | {HOSTILE: {"op": "tanh"}}, name=HOSTILE))
    assert cli("explain", model, "--html", page).exit_code == 0
    assert not re.search(r"https?://|src=\"", page.read_text(encoding="utf-8"))
    found = in_chromium(
        page,
        """
        const all = (selector) => [...document.querySelectorAll(selector)];
        all(".graph")[0].querySelectorAll(".row")[877].click();
        const pane = all(".graph")[1], row = pane.querySelector(".found").getBoundingClientRect();
        return {
          title: all("h1")[0].textContent, hacked: !!window.hacked || all("img").length > 0,
          rows: all(".row").length, boxes: all("rect").length, search: all("input")[0].value,
          listed: all("#operators + div tbody tr:not([hidden])").map((tr) => tr.cells[1].textContent),
          scrolled: row.top > pane.getBoundingClientRect().top && row.bottom < pane.getBoundingClientRect().bottom,
          fits: document.documentElement.scrollWidth <= innerWidth && document.body.scrollHeight < 4000,
        };
        """,
    )
    assert found == {
        "title": HOSTILE,
        "hacked": False,
        "rows": 2 * 1002,
        "boxes": 999,
        "search": "n876",
        "listed": ["n876"],
        "scrolled": True,
        "fits": True,
    }


def test_the_report_shows_three_pictures_and_marks_the_layer(tmp_path):
    model, page = tmp_path / "net.yaml", tmp_path / "report.html"
    for operator, arguments in (("tanh", ["--update"]), ("log", ["--report", page])):
        nodes = {"a": {"op": "neg"}, HOSTILE: {"op": operator}, "y": {"op": "abs"}}
        model.write_bytes(spec_for({"x": np.zeros((1, 3, 20, 30), np.float32)}, nodes, tests={HOSTILE: {}}))
        cli("test", model, *arguments)
    found = in_chromium(
        page,
        """
        const sizes = [...document.images].map((image) => [image.naturalWidth, image.naturalHeight]);
        return [sizes, document.querySelector(".culprit td").textContent, !!window.hacked];
        """,
    )
    assert found == [[[30, 20]] * 3, HOSTILE, False]
