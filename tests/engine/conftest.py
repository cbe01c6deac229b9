import pytest


@pytest.fixture
def look(c_codelet):
    """`look(x)` only reads, on an OpenCL device."""
    return c_codelet("opencl", "look(const double* x)", "", threads=1)
