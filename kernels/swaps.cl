// For OpenCL and CUDA.

// A thread for each column. A GPU may start this behind a `getrf` that has failed, so the pivots
// are not trusted.
__kernel void swap_rows(__global const int* pivots, __global real* b, long first,
                        long pivots_size, long b_shape0, long b_shape1) {
    long j = get_global_id(0);
    if (j >= b_shape1) return;
    for (long i = 0; i < pivots_size; i++) {
        long upper = first + i, lower = pivots[i];
        if (upper < lower && lower < b_shape0) {
            real kept = b[upper * b_shape1 + j];
            b[upper * b_shape1 + j] = b[lower * b_shape1 + j];
            b[lower * b_shape1 + j] = kept;
        }
    }
}
