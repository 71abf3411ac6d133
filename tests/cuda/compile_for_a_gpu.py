"""Compiles the examples' kernels to machine code for a compute capability, without a GPU, and prints their labels."""

import sys
from unittest import mock

import dmlc
from dmlc.dml.program import specialize
from dmlc.runtime.cuda.fused import schedule
from dmlc.runtime.cuda.fused.launch import compile_kernel
from dmlc.runtime.cuda.fused.source import Gpu
from dmlc.runtime.devices import open_device
from tests.support import GRAPHS, SUPERRES


def first_choices(groups, *unused):
    return [next(iter(group.leader.kernels(group))) for group in groups]


def compile_only(kernels):
    for kernel in kernels:
        assert compile_kernel(kernel, gpu).asm["cubin"]
        print(kernel.label)


gpu = Gpu("any", int(sys.argv[1]), 100, 99 * 1024)
device = open_device("cuda", torch_device="cpu", fuse=True)
programs = dmlc.compile(SUPERRES, precision="fp16"), dmlc.Trainer(GRAPHS / "time_series.yaml", "cpu").session.program
loader = mock.Mock(compile=compile_only)
with mock.patch.multiple(schedule, describe_gpu=lambda _: gpu, choose=first_choices, Loader=lambda _: loader):
    for program in programs:
        device.load(specialize(program.select(device.capabilities), program.dims))
