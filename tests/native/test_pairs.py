"""Products of bfloat16 by AVX-512's dot product. Where the CPU lacks that, C stands in for it."""

import dataclasses
import platform
import subprocess
from pathlib import Path

import numpy as np
import pytest

import headrace as hr
from headrace._src.engine.native import core, device, gemm, toolchain
from tests.support import open_session

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
INSTRUCTION = '__asm__("vdpbf16ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));'
STAND_IN = """
typedef unsigned bits __attribute__((vector_size(VECTOR_BYTES)));
c += (vector)((bits)a & 0xffff0000) * (vector)((bits)b & 0xffff0000);
c += (vector)((bits)a << 16) * (vector)((bits)b << 16);
"""


@pytest.fixture
def paired(monkeypatch):
    plain, cores = device.get_toolchain(), []
    pairs = dataclasses.replace(plain, identity=plain.identity + "pairs", multiplies_pairs=True)
    monkeypatch.setattr(device, "get_toolchain", lambda: pairs)
    tile = Path(gemm.__file__).with_name("gemm_tile.h").read_text()
    driver = Path(gemm.__file__).with_name("gemm.h").read_text()
    assert INSTRUCTION in tile

    def stood_in(dtype, toolchain, is_paired=False):
        found = core.core(dtype, toolchain, is_paired)
        cores.append(is_paired)
        text = driver.replace('#include "gemm_tile.h"', tile.replace(INSTRUCTION, STAND_IN))
        source = found.source.replace('#include "gemm.h"', text)
        return found._replace(source=source) if is_paired and not plain.multiplies_pairs else found

    monkeypatch.setattr(gemm, "core", stood_in)
    return cores


def test_every_layout_gives_the_exact_product(paired):
    random, fetches, feeds = np.random.default_rng(0), [], {}

    def operand(*shape):
        x = hr.placeholder(hr.bfloat16, shape)
        feeds[x] = random.integers(-2, 3, shape)
        return x

    for rows, depth, columns in [(5, 6, 3), (50, 38, 70), (13, 300, 17)]:
        fetches += [
            operand(rows, depth) @ operand(depth, columns),
            hr.matmul(operand(depth, rows), operand(columns, depth), True, True),
            operand(2, rows, depth + 1)[..., 1:] @ operand(2, depth, columns),
        ]
    fetches.append(hr.nn.conv2d(operand(2, 5, 5, 4), operand(3, 3, 4, 5), 1, "SAME"))
    fetches.append(operand(4, 7) @ operand(7, 4))
    found, expected = (open_session(x).run(fetches, feeds) for x in ("native", "numpy"))
    for actual, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(np.float32(actual), np.float32(wanted))
    assert sorted(paired) == [False] + [True] * 10


def test_the_instruction_is_chosen_for_zen_and_compiles(monkeypatch, tmp_path):
    monkeypatch.setenv("HEADRACE_CFLAGS", "-march=cooperlake")
    assert not toolchain.get_toolchain().multiplies_pairs
    monkeypatch.setenv("HEADRACE_CFLAGS", "-march=znver3 -mavx512bf16 -mavx512vl")
    zen = toolchain.get_toolchain()
    assert zen.multiplies_pairs
    (tmp_path / "core.so").write_bytes(
        zen.compiler.compile(core.core(hr.float32, zen, True).source)
    )
    listing = subprocess.check_output(["objdump", "-d", tmp_path / "core.so"], text=True)
    assert "vdpbf16ps" in listing and "vfmadd" not in listing
