"""What a variant's layouts tell the engine, and the conversions themselves."""

import gc
import weakref

import numpy as np
import pytest

import workbench as wb
from workbench.codelets.options import Options
from workbench.devices.base import Window
from workbench.engine.constants import Lane

FIELDS = [("tag", "u1"), ("x", "f8"), ("pos", "f4", 3), ("inner", [("a", "i2"), ("b", "?")])]
DTYPES = {
    "packed": np.dtype(FIELDS),
    "aligned": np.dtype(FIELDS, align=True),
    "view": np.dtype(FIELDS)[["pos", "tag"]],
}


def recipe(codelet, *args):
    return codelet._caller.recipe(args, Options(), wb.runtime()._executor)


def form_of(codelet, handle):
    return recipe(codelet, handle).forms[1][0]


@pytest.fixture
def narrow(c_codelet):
    def make(target):
        body = "if (i < b_size) b[i] = a[i];"
        pack = c_codelet(target, "pack(const double* a, float* b, long b_size)", body)
        unpack = c_codelet(target, "unpack(const float* a, double* b, long b_size)", body)
        return wb.Layout(np.float32, pack, unpack), pack

    return make


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
def test_the_built_in_conversions_move_each_field_and_lose_no_byte(accelerator, c_codelet, dtype):
    raw = np.random.default_rng(0).integers(256, size=67 * dtype.itemsize, dtype="u1")
    k = c_codelet(accelerator, "k(float* p_pos)", "", layouts={"p": "soa"})
    form = form_of(k, wb.empty(67, dtype))
    driver = wb.runtime()._executor.devices[0].open()

    def fetch(buffer, size):
        result = np.empty(size, "u1")
        driver.copy_now(Window(buffer, 0, (size,), (1,), raw.dtype), result)
        return result.tobytes()

    def finish(fence):
        while not fence.poll():
            pass

    first, second, *parts = map(driver.allocate, (raw.size, raw.size, *form.sizes))
    finish(driver.copy(raw, Window(first, 0, raw.shape, (1,), raw.dtype), Lane.COPIES_IN))
    for converter, usual in zip(form.converters[1], (first, second), strict=True):
        finish(converter.launcher(driver, [usual, tuple(parts)]))
    for name, part, size in zip(dtype.names, parts, form.sizes, strict=False):
        field, offset = dtype.fields[name]
        assert fetch(part, size) == raw.reshape(67, -1)[:, offset:][:, : field.itemsize].tobytes()
    assert fetch(second, raw.size) == raw.tobytes()
    driver.close()


def test_codelets_share_a_form_for_each_shape_and_a_label_for_each_direction(opencl, c_codelet):
    first = c_codelet("opencl", "k(double* p_x)", "", layouts="p=soa")
    second = c_codelet("opencl", "k(const float* q_pos)", "", layouts="q=soa")
    p = wb.empty(8, DTYPES["packed"])
    form, other = form_of(first, p[:3]), form_of(first, p)
    assert form_of(second, p[5:]) is form and other is not form
    assert form.sizes == (3, 24, 36, 9)
    labels = [[converter.label for converter in f.converters[1]] for f in (form, other)]
    assert labels[0] == labels[1] and len(set(labels[0])) == 2


def test_forms_do_not_keep_their_runtime(c_codelet, narrow):
    with wb.Runtime(cpus=1, devices=["opencl"]) as runtime:
        executor = weakref.ref(runtime._executor)
        k = c_codelet("opencl", "k(float* p)", "", layouts={"p": narrow("opencl")[0]})
        form = form_of(k, wb.empty(4))
    del runtime, k
    gc.collect()
    assert executor() is None and form.sizes == (16,)


def test_a_conversion_that_lacks_the_device_says_which_variant_to_add(opencl, c_codelet, narrow):
    k = c_codelet("opencl", "k(float* p)", "", layouts={"p": narrow("cuda")[0]})
    with pytest.raises(wb.NoWorkerError, match=r"pack cannot run there.*%%codelet opencl"):
        k(np.zeros(4))


@pytest.mark.parametrize(
    ("header", "modes", "dtype", "words"),
    [
        ("k(float* p_x)", None, FIELDS, "'p_x' is float64, but .* takes `float"),
        ("k(double* p_y)", None, FIELDS, "pointers p_tag, p_x, p_pos, p_inner, but .* p_y"),
        ("k(double* p)", None, FIELDS, "pointers p_tag, .* takes p\\."),
        ("k(double* p_x)", "p=W", FIELDS, "cannot write p_tag, p_pos, p_inner"),
        ("k(double* p_x)", None, "f8", "for a structured array, not for float64"),
        ("k(int* p_a)", None, {"a": ("i4", 0), "b": ("i2", 2)}, "overlap"),
    ],
)
def test_an_argument_that_does_not_suit_the_layout(opencl, c_codelet, header, modes, dtype, words):
    k = c_codelet("opencl", header, "", layouts="p=soa", modes=modes)
    with pytest.raises(TypeError, match=words):
        k(np.zeros(2, dtype))


def test_mistakes_in_a_definition(c_codelet):
    k = wb.codelet("def k(p: wb.R, total: wb.Reduce): pass")
    header = "k(double* p_mass, double* total)"
    with pytest.raises(wb.CompileError, match=r"layouts=\{'p': 'soa'\}"):
        c_codelet("cuda", header, "", into=k)
    with pytest.raises(wb.CompileError, match="writes to 'p'"):
        c_codelet("cuda", header, "p_mass[0] = 1;", into=k, layouts="p=soa")
    with pytest.raises(wb.CompileError, match="layout for 'total'"):
        c_codelet("cuda", header, "", into=k, layouts="p=soa total=soa")
    with pytest.raises(ValueError, match=r"'soa' or a `wb\.Layout`, not 'aos'"):
        c_codelet("cuda", header, "", into=k, layouts="p=aos")
    with pytest.raises(TypeError, match="two arrays and nothing else"):
        wb.Layout("f4", k, k)


def test_an_array_may_be_named_like_a_field(c_codelet):
    k = wb.codelet("def k(p: wb.RW, p_old: wb.R): pass")
    c_codelet("cuda", "k(double* p_x, const double* p_old)", "", into=k, layouts="p=soa")
    assert repr(k) == "<Codelet k(p: RW, p_old: R): numba, cuda>"
