// For OpenCL and CUDA.

__kernel void spmv(__global const real* a_data, __global const integer* a_indices,
                   __global const integer* a_indptr, __global const real* x, __global real* y,
                   long y_size) {
    long i = get_global_id(0);
    if (i >= y_size) return;
    real total = 0;
    for (integer k = a_indptr[i]; k < a_indptr[i + 1]; k++) total += a_data[k] * x[a_indices[k]];
    y[i] = total;
}
