// The OpenCL variants of the codelets for matrices that need not be symmetric.

// A work-item computes 4 x 4 elements, in registers. Beyond a ragged edge it repeats the last row
// or column, and drops those sums.
void add_block(__global const real* a, __global const real* b, __global real* c,
               long sign, long i, long j, long m, long n, long depth) {
    if (i >= m || j >= n) return;
    real4 sums[4] = {(real4)(0), (real4)(0), (real4)(0), (real4)(0)};
    for (long k = 0; k < depth; k++) {
        __global const real* row = b + k * n;
        real4 four = j + 4 <= n ? vload4(0, row + j)
            : (real4)(row[j], row[min(j + 1, n - 1)], row[min(j + 2, n - 1)], row[n - 1]);
        #pragma unroll
        for (int r = 0; r < 4; r++) sums[r] += a[min(i + r, m - 1) * depth + k] * four;
    }
    #pragma unroll
    for (int r = 0; r < 4; r++) {
        real each[4] = {sums[r].x, sums[r].y, sums[r].z, sums[r].w};
        for (int s = 0; s < 4; s++)
            if (i + r < m && j + s < n) c[(i + r) * n + j + s] += sign * each[s];
    }
}

__kernel void add_product(__global const real* a, __global const real* b, __global real* c,
                          long sign, long a_shape1, long c_shape0, long c_shape1) {
    long i = 4 * get_global_id(1), j = 4 * get_global_id(0);
    add_block(a, b, c, sign, i, j, c_shape0, c_shape1, a_shape1);
}

__kernel void eliminate(__global const real* a, __global real* b, long first, long below,
                        long a_shape1, long b_shape0, long b_shape1) {
    long start = below ? first + a_shape1 : 0, stop = below ? b_shape0 : first;
    long i = start + 4 * get_global_id(1), j = 4 * get_global_id(0);
    add_block(a, b + first * b_shape1, b, -1, i, j, stop, b_shape1, a_shape1);
}

// A work-item solves one column of b by substitution, or if T is on the right, one row.
__kernel void divide(__global const real* a, __global real* b, long left, long lower, long unit,
                     long first, long a_shape1, long b_shape0, long b_shape1) {
    long n = a_shape1, which = get_global_id(0);
    if (which >= (left ? b_shape1 : b_shape0)) return;
    __global real* x = b + (left ? first * b_shape1 + which : which * n);
    __global const real* t = a + first * n;
    long step = left ? b_shape1 : 1, down = left ? n : 1, across = left ? 1 : n;
    bool forwards = left == lower;
    for (long done = 0; done < n; done++) {
        long i = forwards ? done : n - 1 - done, start = forwards ? 0 : i + 1;
        real rest = x[i * step];
        for (long k = start; k < start + done; k++) rest -= t[i * down + k * across] * x[k * step];
        x[i * step] = unit ? rest : rest / t[i * n + i];
    }
}

// One group takes the columns in turn, and shares out the rows.
#define GROUP 128
__kernel void getrf(__global real* a, __global int* pivots, long first,
                    long a_shape0, long a_shape1) {
    __local real sizes[GROUP];
    __local long rows[GROUP];
    long m = a_shape0, n = a_shape1, me = get_local_id(0);
    for (long k = 0; k < n; k++) {
        long top = first + k, best = top;
        for (long i = top + me; i < m; i += GROUP)
            if (fabs(a[i * n + k]) > fabs(a[best * n + k])) best = i;
        sizes[me] = fabs(a[best * n + k]), rows[me] = best;
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        // All compare the finds. PoCL 3.0 loses an `if (me == 0)` that follows this barrier at once.
        int winner = 0;
        for (int other = 1; other < GROUP; other++)
            if (sizes[other] > sizes[winner]) winner = other;
        best = rows[winner];
        if (me == 0) pivots[k] = best;
        for (long j = me; j < n; j += GROUP) {
            real kept = a[top * n + j];
            a[top * n + j] = a[best * n + j];
            a[best * n + j] = kept;
        }
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        for (long i = top + 1 + me; i < m; i += GROUP) {
            real factor = a[i * n + k] /= a[top * n + k];
            for (long j = k + 1; j < n; j++) a[i * n + j] -= factor * a[top * n + j];
        }
        barrier(CLK_GLOBAL_MEM_FENCE);
    }
    bool is_sound = true;
    for (long at = me; at < m * n; at += GROUP) is_sound = is_sound && isfinite(a[at]);
    for (long k = me; k < n; k += GROUP) is_sound = is_sound && a[(first + k) * n + k] != 0;
    if (!is_sound)
        wb_fail("The matrix is singular, or not finite. If it is finite, `numpy.linalg.lstsq` "
                "gives a least-squares solution.");
}
