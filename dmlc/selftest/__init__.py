"""Conformance of a device: every DirectML operator, and whole models, against `cpu`."""
