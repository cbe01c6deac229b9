"""The words that the runtime's own CUDA and OpenCL source is written with."""

# By a dtype's kind and size.
TYPES = {"f8": "double", "f4": "float", "i1": "signed char", "i2": "short", "i4": "int"}
TYPES |= {"i8": "long", "u1": "unsigned char", "u2": "unsigned short", "u4": "unsigned int"}
TYPES |= {"u8": "unsigned long"}
# The targets that are plain functions for a CPU worker, and Clang's name for each language.
HOST_LANGUAGES = {"c": "c", "cpp": "c++"}
# What marks a kernel and a pointer to an array, and a thread's place in a launch of one axis.
DIALECTS = {
    "cuda": ("__global__", "", "blockIdx.x * (long)blockDim.x + threadIdx.x"),
    "opencl": ("__kernel", "__global", "get_global_id(0)"),
}
