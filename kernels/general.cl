// The OpenCL variants of the codelets for matrices that need not be symmetric.

// A work-item computes 4 x 4 elements, in registers. Beyond a ragged edge it repeats the last row
// or column, and drops those sums.
__kernel void add_product(__global const real* a, __global const real* b, __global real* c,
                          long sign, long a_shape1, long c_shape0, long c_shape1) {
    long i = 4 * get_global_id(1), j = 4 * get_global_id(0), m = c_shape0, n = c_shape1;
    if (i >= m || j >= n) return;
    real4 sums[4] = {(real4)(0), (real4)(0), (real4)(0), (real4)(0)};
    for (long k = 0; k < a_shape1; k++) {
        __global const real* row = b + k * n;
        real4 four = j + 4 <= n ? vload4(0, row + j)
            : (real4)(row[j], row[min(j + 1, n - 1)], row[min(j + 2, n - 1)], row[n - 1]);
        #pragma unroll
        for (int r = 0; r < 4; r++) sums[r] += a[min(i + r, m - 1) * a_shape1 + k] * four;
    }
    #pragma unroll
    for (int r = 0; r < 4; r++) {
        real each[4] = {sums[r].x, sums[r].y, sums[r].z, sums[r].w};
        for (int s = 0; s < 4; s++)
            if (i + r < m && j + s < n) c[(i + r) * n + j + s] += sign * each[s];
    }
}

// A work-item solves one column of b by substitution, or if T is on the right, one row.
__kernel void divide(__global const real* a, __global real* b, long left, long lower, long unit,
                     long a_shape0, long b_shape0, long b_shape1) {
    long n = a_shape0, which = get_global_id(0);
    if (which >= (left ? b_shape1 : b_shape0)) return;
    __global real* x = b + (left ? which : which * n);
    long step = left ? b_shape1 : 1, down = left ? n : 1, across = left ? 1 : n;
    bool forwards = left == lower;
    for (long done = 0; done < n; done++) {
        long i = forwards ? done : n - 1 - done, first = forwards ? 0 : i + 1;
        real rest = x[i * step];
        for (long k = first; k < first + done; k++) rest -= a[i * down + k * across] * x[k * step];
        x[i * step] = unit ? rest : rest / a[i * n + i];
    }
}

// One group takes the pivots in turn, and shares out what lies below and beside each.
__kernel void getrf(__global real* a, long a_shape0) {
    long n = a_shape0, x = get_local_id(0), y = get_local_id(1);
    long width = get_local_size(0), height = get_local_size(1);
    for (long k = 0; k < n; k++) {
        real pivot = a[k * n + k];
        if (pivot == 0 || !isfinite(pivot))
            wb_fail("A pivot is zero, or not finite. This LU swaps no rows, so the matrix may "
                    "still be regular: reorder its rows, or use `scipy.linalg.lu_factor`.");
        for (long i = k + 1 + y * width + x; i < n; i += width * height) a[i * n + k] /= pivot;
        barrier(CLK_GLOBAL_MEM_FENCE);
        for (long i = k + 1 + y; i < n; i += height)
            for (long j = k + 1 + x; j < n; j += width) a[i * n + j] -= a[i * n + k] * a[k * n + j];
        barrier(CLK_GLOBAL_MEM_FENCE);
    }
}
