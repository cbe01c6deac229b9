// The OpenCL variants of the codelets of a Cholesky factorisation.
//
// All their work is dot products of rows. A work-item computes several at once, four elements at a
// time, in registers: each load then serves four products, on a GPU as in a CPU's vector unit.

// Whether the argument x is a matrix of this shape, with no third axis.
#define HAS_SHAPE(x, m, n) (x##_shape0 == m && x##_shape1 == n && x##_size == m * n)

real total(real4 v) { return (v.x + v.y) + (v.z + v.w); }

// Subtract the 4 x 4 block of a @ b.T that begins at row i and column j from c, which is m x n.
// Rows beyond a ragged edge repeat the last one, and their products are dropped.
void subtract_block(__global const real* a, __global const real* b, __global real* c,
                    long i, long j, long m, long n, long depth, bool lower_only) {
    __global const real* a_rows[4];
    __global const real* b_rows[4];
    real4 sums[4][4];
    #pragma unroll
    for (int r = 0; r < 4; r++) {
        a_rows[r] = a + min(i + r, m - 1) * depth;
        b_rows[r] = b + min(j + r, n - 1) * depth;
        #pragma unroll
        for (int s = 0; s < 4; s++) sums[r][s] = (real4)(0);
    }
    long k = 0;
    for (; k + 4 <= depth; k += 4) {
        #pragma unroll
        for (int r = 0; r < 4; r++) {
            #pragma unroll
            for (int s = 0; s < 4; s++)
                sums[r][s] += vload4(0, a_rows[r] + k) * vload4(0, b_rows[s] + k);
        }
    }
    #pragma unroll
    for (int r = 0; r < 4; r++) {
        #pragma unroll
        for (int s = 0; s < 4; s++) {
            real sum = total(sums[r][s]);
            for (long rest = k; rest < depth; rest++) sum += a_rows[r][rest] * b_rows[s][rest];
            if (i + r < m && j + s < n && (!lower_only || j + s <= i + r))
                c[(i + r) * n + j + s] -= sum;
        }
    }
}

__kernel void gemm(__global const real* a, __global const real* b, __global real* c,
                   long a_shape0, long a_shape1, long a_size, long b_shape0, long b_shape1,
                   long b_size, long c_shape0, long c_shape1, long c_size) {
    long i = 4 * get_global_id(1), j = 4 * get_global_id(0);
    long m = c_shape0, n = c_shape1, k = a_shape1;
    if (!(HAS_SHAPE(a, m, k) && HAS_SHAPE(b, n, k) && HAS_SHAPE(c, m, n)))
        wb_fail("The shapes of the tiles do not fit each other. See `help` on the codelet.");
    else if (i < m && j < n) subtract_block(a, b, c, i, j, m, n, k, false);
}

__kernel void syrk(__global const real* a, __global real* c, long a_shape0, long a_shape1,
                   long a_size, long c_shape0, long c_shape1, long c_size) {
    long i = 4 * get_global_id(1), j = 4 * get_global_id(0), n = a_shape0, k = a_shape1;
    if (!(HAS_SHAPE(a, n, k) && HAS_SHAPE(c, n, n)))
        wb_fail("The shapes of the tiles do not fit each other. See `help` on the codelet.");
    else if (i < n && j <= i) subtract_block(a, a, c, i, j, n, n, k, true);
}

// A work-item solves one row of b by forward substitution, four unknowns at a time.
__kernel void trsm(__global const real* a, __global real* b, long a_shape0, long a_shape1,
                   long a_size, long b_shape0, long b_shape1, long b_size) {
    long row = get_global_id(0), m = b_shape0, n = b_shape1;
    if (!(HAS_SHAPE(a, n, n) && HAS_SHAPE(b, m, n))) {
        wb_fail("The shapes of the tiles do not fit each other. See `help` on the codelet.");
        return;
    }
    if (row >= m) return;
    __global real* x = b + row * n;
    for (long j = 0; j < n; j += 4) {
        __global const real* a_rows[4];
        real4 sums[4];
        #pragma unroll
        for (int s = 0; s < 4; s++) {
            a_rows[s] = a + min(j + s, n - 1) * n;
            sums[s] = (real4)(0);
        }
        for (long k = 0; k < j; k += 4) {
            #pragma unroll
            for (int s = 0; s < 4; s++) sums[s] += vload4(0, x + k) * vload4(0, a_rows[s] + k);
        }
        #pragma unroll
        for (int s = 0; s < 4; s++) {
            if (j + s < n) {
                real sum = total(sums[s]);
                for (long k = j; k < j + s; k++) sum += x[k] * a_rows[s][k];
                x[j + s] = (x[j + s] - sum) / a_rows[s][j + s];
            }
        }
    }
}

// One group takes the columns in turn, and shares out the rows of each.
__kernel void potrf(__global real* a, long a_shape0, long a_shape1, long a_size) {
    bool fits = HAS_SHAPE(a, a_shape0, a_shape0);
    if (!fits) wb_fail("The shapes of the tiles do not fit each other. See `help` on the codelet.");
    long n = fits ? a_shape0 : 0, step = get_local_size(0);
    for (long j = 0; j < n; j++) {
        for (long i = j + get_local_id(0); i < n; i += step) {
            real4 sums = (real4)(0);
            long k = 0;
            for (; k + 4 <= j; k += 4) sums += vload4(0, a + i * n + k) * vload4(0, a + j * n + k);
            for (; k < j; k++) sums.x += a[i * n + k] * a[j * n + k];
            a[i * n + j] -= total(sums);
        }
        barrier(CLK_GLOBAL_MEM_FENCE);
        real root = sqrt(a[j * n + j]);
        if (!(root > 0 && isfinite(root)))
            wb_fail("The matrix is not positive definite, or not finite. If it is only singular "
                    "to rounding, add a small number to its diagonal.");
        barrier(CLK_GLOBAL_MEM_FENCE);
        for (long i = j + get_local_id(0); i < n; i += step)
            a[i * n + j] = i == j ? root : a[i * n + j] / root;
        barrier(CLK_GLOBAL_MEM_FENCE);
    }
}
