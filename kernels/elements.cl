// The tile codelets that cuBLAS does not provide, for OpenCL and CUDA.

__kernel void diagonal(__global const real* a, __global real* d, long a_shape1, long d_size) {
    long i = get_global_id(0);
    if (i < d_size) d[i] = a[i * a_shape1 + i];
}

__kernel void clear(__global real* c, long c_size) {
    long i = get_global_id(0);
    if (i < c_size) c[i] = 0;
}
