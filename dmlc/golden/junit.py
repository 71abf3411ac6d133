"""Outcomes as JUnit XML, for CI."""

import re
from collections.abc import Sequence
from itertools import groupby
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from dmlc.golden.runner import Outcome

_NOT_XML = re.compile("[^\t\n\r -\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def as_junit(outcomes: Sequence[Outcome]) -> str:
    root = Element("testsuites", _totals(outcomes))
    for model, group in groupby(outcomes, lambda outcome: outcome.model.as_posix()):
        own = list(group)
        suite = SubElement(root, "testsuite", _totals(own), name=model)
        for outcome in own:
            case = SubElement(suite, "testcase", classname=model, name=outcome.title, time=f"{outcome.seconds:.3f}")
            if outcome.problems:
                SubElement(case, "failure", message=outcome.problems[0]).text = outcome.details
    indent(root)
    return _NOT_XML.sub("\ufffd", tostring(root, "unicode")) + "\n"


def _totals(outcomes: Sequence[Outcome]) -> dict[str, str]:
    failures = sum(bool(outcome.problems) for outcome in outcomes)
    seconds = sum(outcome.seconds for outcome in outcomes)
    return {"tests": str(len(outcomes)), "failures": str(failures), "time": f"{seconds:.3f}"}
