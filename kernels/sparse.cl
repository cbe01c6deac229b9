// For OpenCL and CUDA.

#ifdef integer
__kernel void spmv(__global const real* a_data, __global const integer* a_indices,
                   __global const integer* a_indptr, __global const real* x, __global real* y,
                   long y_size) {
    long i = get_global_id(0);
    if (i >= y_size) return;
    real total = 0;
    for (integer k = a_indptr[i]; k < a_indptr[i + 1]; k++) total += a_data[k] * x[a_indices[k]];
    y[i] = total;
}
#endif

__kernel void aim(__global real* stride, real rr, real pq, real goal) {
    if (!(rr <= goal || (pq > 0 && isfinite(pq))))
        wb_fail("The matrix is not positive definite, or not finite.");
    *stride = rr <= goal ? 0 : rr / pq;
}

__kernel void descend(__global real* x, __global real* r, __global const real* p,
                      __global const real* q, real stride, long x_size) {
    long i = get_global_id(0);
    if (i >= x_size) return;
    x[i] += stride * p[i];
    r[i] -= stride * q[i];
}

__kernel void turn(__global real* p, __global const real* r, real rr, real last_rr, real goal,
                   long p_size) {
    long i = get_global_id(0);
    if (i < p_size && rr > goal) p[i] = r[i] + rr / last_rr * p[i];
}
