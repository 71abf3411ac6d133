"""Every DirectML operator, from compiled C++ through the stand-in."""

import numpy as np

import dmlc
from dmlc.dml import schema
from dmlc.selftest.checks import all_checks
from tests.cpp.app import Built


def test_every_operator_agrees_with_the_cpu_device(tmp_path):
    cases = {}
    for check in all_checks([]):
        # Only a DML_SCALAR_UNION is printed differently in float16.
        has_scalar = any(field.c_type == "DML_SCALAR_UNION" for field in schema.struct(check.operator).fields)
        if (check.precision == "fp32" or has_scalar) and (prepared := check.prepare()):
            cases[f"case{len(cases)}"] = check, *prepared
    assert {check.operator for check, *_ in cases.values()} == set(schema.OPERATOR_TYPES)

    with Built(tmp_path, {name: program for name, (_, program, _) in cases.items()}, unity=True).app() as app:
        for name, (check, program, inputs) in cases.items():
            outputs = app.graph(name).run(*inputs.values())
            for actual, expected in zip(outputs, dmlc.Session(program, "cpu").run(inputs).values(), strict=True):
                np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6, err_msg=check.name)
