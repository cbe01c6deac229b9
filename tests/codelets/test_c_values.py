"""Structs, vectors and enums as arguments, local memory, and what a device or a file may lack."""

import enum
from collections import namedtuple

import numpy as np
import pytest

import workbench as wb
from tests.codelets.test_c_source import source_for
from workbench.codelets.calling.caller import Caller

LINE = """
typedef enum { ADD, SUBTRACT } Way;
typedef struct { char on; double gain; float shift; } Line;
KERNEL void apply(Line line, float4 v, Way way, SPACE double* y) {
    double change = line.on * (line.gain * v.w + line.shift * v.x);
    y[0] += way == ADD ? change : -change;
}"""
Way = enum.IntEnum("Way", ["ADD", "SUBTRACT"], start=0)
Line = namedtuple("Line", "on gain shift")
Reordered = namedtuple("Reordered", "gain on shift")
ALIGNED = np.dtype([("on", "i1"), ("gain", "f8"), ("shift", "f4")], align=True)
FORMS = {
    "tuple": lambda gain: (1, gain, 0.5),
    "dict": lambda gain: {"shift": 0.5, "gain": gain, "on": True},
    "named tuple in another order": lambda gain: Reordered(gain, 1, 0.5),
    "record": lambda gain: np.array((1, gain, 0.5), ALIGNED)[()],
    "packed record": lambda gain: np.array((1, gain, 0.5), "i8, f4, f8")[()],
}


def define(target, source, **settings):
    return wb.codelet(source_for(target, source), target=target, **settings)


@pytest.fixture
def general_calls(monkeypatch):
    calls, submit = [], Caller._submit
    monkeypatch.setattr(Caller, "_submit", lambda *args: calls.append(1) or submit(*args))
    return calls


@pytest.mark.parametrize("form", FORMS)
def test_structs_vectors_and_enums_go_by_value_and_soon_the_quick_way(
    accelerator, form, general_calls
):
    apply, y = define(accelerator, LINE), wb.zeros(1)
    for gain in range(20):
        general_calls.clear()
        apply(FORMS[form](gain), (2, 0, 0, 3), Way.SUBTRACT, y).wait()
    assert not general_calls
    assert y.read()[0] == -sum(3 * gain + 1 for gain in range(20))
    for bad in [(1, 2), (300, 1, 1), (0.5, 1, 1), (1, 1, 1e300), {"on": 1}, 3.0]:
        with pytest.raises(TypeError, match=r"`Line` \(the fields on: int8, gain: float64, shift"):
            apply(bad, (2, 0, 0, 3), Way.SUBTRACT, y)


def test_a_struct_is_taken_as_it_is_at_the_call_and_may_be_a_handle(accelerator):
    apply, y = define(accelerator, LINE), wb.zeros(1)
    lines = np.array([(1, 0, 0)], ALIGNED)
    with wb.capture() as graph:
        for lines["gain"] in (1, 10):
            apply(lines[0], np.arange(4.0), 0, y)
    graph.launch()
    apply(wb.register(np.array((1, 100, 0), ALIGNED)), [0, 1, 2, 3], 0, y)
    assert y.read()[0] == 333


def test_a_struct_may_have_arrays_vectors_and_structs(accelerator):
    source = """typedef struct { int2 at; short n[2][2]; } Inner;
    typedef struct { float3 v; Inner inner[2]; } Outer;
    KERNEL void k(Outer o, float2 c, SPACE float* y) {
        y[0] = o.v.z; y[1] = o.inner[1].at.y; y[2] = o.inner[1].n[1][0]; y[3] = c.y;
    }"""
    inner, y = [((0, 0), np.zeros((2, 2), int)), ((4, 5), [[6, 7], [8, 9]])], np.zeros(4, "f4")
    define(accelerator, source)(((1, 2, 3), inner), 1 + 2j, y)
    assert list(y) == [3, 5, 8, 2]


@pytest.mark.parametrize("line", [Line(1, 2.0, 0.5), FORMS["record"](2.0)], ids=["tuple", "record"])
def test_one_struct_serves_a_numba_variant_too(accelerator, line, general_calls, tmp_path):
    @wb.codelet
    def apply(line, v, way, y: wb.RW):
        y[0] += line.on * (line.gain * v[3] + line.shift * v[0])

    apply.add_variant(accelerator, source_for(accelerator, LINE))
    y = wb.zeros(1)
    for on in ("cpu", accelerator):
        call = apply.options(on=on)
        for _ in range(10):
            general_calls.clear()
            call(line, (2.0, 0.0, 0.0, 3.0), 0, y).wait()
        assert not general_calls
    assert y.read()[0] == 140


def test_pointers_to_vectors_take_pyopencls_dtypes(opencl):
    from pyopencl import cltypes

    source = """kernel void k(global const float3* p, global const int8* q, uchar2 by,
        global float* y) {
        size_t i = get_global_id(0);
        y[i] = (p[i].z + q[i].s7) * by.y;
    }"""
    p, q, y = np.zeros(3, cltypes.float3), np.zeros(3, cltypes.int8), np.zeros(3, "f4")
    p["z"], q["s7"] = [1, 2, 3], 10
    k = wb.codelet(source, target="opencl")
    k(p, q, cltypes.make_uchar2(0, 2), y)
    assert list(y) == [22, 24, 26]
    with pytest.raises(TypeError, match=r"`int8\*`, which is int32 or"):
        k(p, np.zeros(3, cltypes.float8), (0, 2), y)


def test_each_local_parameter_has_its_own_size(opencl):
    source = """kernel void k(global int* y, local int* small, local int* large, int n) {
        for (int i = 0; i < n; i++) large[i] = i;
        small[0] = 1;
        y[0] = small[0] + large[n - 1];
    }"""
    k, y = wb.codelet(source, target="opencl", shared="4, 4 * n"), np.zeros(1, "i4")
    # Twice as much would be too much.
    n = (
        opencl._executor.devices[0]
        .launch_limits(opencl._executor.devices[0].compile(source, "k"))
        .shared
        // 6
    )
    k(y, n)
    assert y[0] == n
    with pytest.raises(ValueError, match="one for each of small, large"):
        k.options(shared=(4, 4, 4))(y, 1)
    with pytest.raises(ValueError, match="'large' needs a size"):
        k.options(shared=(4, 0))(y, 1)


@pytest.mark.parametrize(
    ("otherwise", "parameter", "runs"),
    [
        ("typedef float wide;", "float", True),
        ("typedef float wide;", "wide", False),
        ("#error", "float", False),
    ],
)
def test_source_may_do_without_doubles(opencl, monkeypatch, otherwise, parameter, runs):
    source = f"""#ifdef cl_khr_fp64\ntypedef double wide;\n#else\n{otherwise}\n#endif
    kernel void k(global {parameter}* y) {{ wide v = y[0]; y[0] = v + 1; }}"""
    monkeypatch.setattr(opencl._executor.devices[0], "doubles", False)
    k, y = wb.codelet(source, target="opencl"), np.zeros(1, "f4" if parameter == "float" else "f8")
    if runs:
        k(y)
        assert y[0] == 1
    else:
        with pytest.raises(wb.NoWorkerError, match="no double precision"):
            k(y)


@pytest.mark.parametrize("parameter", ["read_only image2d_t picture", "sampler_t picture"])
def test_images_are_named(parameter):
    with pytest.raises(wb.CompileError, match="'picture' is for images"):
        wb.codelet(f"kernel void k({parameter}) {{}}", target="opencl", check=False)


@pytest.mark.parametrize("content", [bytes(200), b"0.5,1.5\n" * 10**5], ids=["binary", "table"])
def test_a_file_of_data_is_no_source(tmp_path, content):
    (path := tmp_path / "data").write_bytes(content)
    with pytest.raises(wb.CompileError, match="data is no C source"):
        wb.codelet(path, target="cuda")


def test_a_name_that_is_filled_in_cannot_be_given(opencl):
    k = wb.codelet("kernel void k(global int* block, int block_size) {}", target="opencl")
    with pytest.raises(TypeError, match="'block_size', since that name is filled in"):
        k(np.zeros(2, "i4"), block_size=7)
