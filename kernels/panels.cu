// The small steps that the `cupy` variants take between their library calls.

// Fail if a factorisation has. cuSOLVER's `info` does not tell of an infinite pivot. One block.
extern "C" __global__ void judge(const real* a, long n, const int* info, int* failed) {
    int bad = *info != 0;
    for (long i = threadIdx.x; i < n; i += blockDim.x)
        bad |= a[i * n + i] == 0 || !isfinite(a[i * n + i]);
    if (__syncthreads_or(bad) && threadIdx.x == 0) *failed = 1;
}

// Fail if an element is not finite. A thread for each.
extern "C" __global__ void inspect(const real* a, long size, int* failed) {
    long i = blockIdx.x * (long)blockDim.x + threadIdx.x;
    if (__syncthreads_or(i < size && !isfinite(a[i])) && threadIdx.x == 0) *failed = 1;
}

// A thread for each.
extern "C" __global__ void shift(int* pivots, long size, long by) {
    long i = blockIdx.x * (long)blockDim.x + threadIdx.x;
    if (i < size) pivots[i] += by;
}

// In place. A block of 32 by 8 threads swaps a square of 32 by 32 with its mirror image.
extern "C" __global__ void transpose(real* a, long n) {
    __shared__ real below[32][33], above[32][33];
    long row = blockIdx.y * 32L, column = blockIdx.x * 32L;
    int x = threadIdx.x;
    if (column > row) return;
    for (int y = threadIdx.y; y < 32; y += 8) {
        if (row + y < n && column + x < n) below[y][x] = a[(row + y) * n + column + x];
        if (column + y < n && row + x < n) above[y][x] = a[(column + y) * n + row + x];
    }
    __syncthreads();
    for (int y = threadIdx.y; y < 32; y += 8) {
        if (row + y < n && column + x < n) a[(row + y) * n + column + x] = above[x][y];
        if (column + y < n && row + x < n) a[(column + y) * n + row + x] = below[x][y];
    }
}

// Forward substitution in at most 128 columns of arrays whose rows are `n` apart. A block has 32
// by 8 threads. Each warp keeps four rows of b in its registers, with a lane for every 32nd column.
extern "C" __global__ void substitute(const real* a, real* b, long m, long n, long width) {
    const int ROWS = 4, STRIPS = 4;
    __shared__ real below[32 * STRIPS][33], inverse[32];
    int lane = threadIdx.x;
    long first = (blockIdx.x * 8L + threadIdx.y) * ROWS;
    real x[ROWS][STRIPS];
#define EACH(i, from, to) _Pragma("unroll") for (int i = from; i < to; i++)
#define IS_THERE(r, s) (first + r < m && 32 * s + lane < width)
    EACH(r, 0, ROWS) EACH(s, 0, STRIPS)
        x[r][s] = IS_THERE(r, s) ? b[(first + r) * n + 32 * s + lane] : 0;

    EACH(strip, 0, STRIPS) {
        int column = 32 * strip + lane;
        __syncthreads();
        EACH(step, 4 * strip, 4 * STRIPS) {
            int i = 8 * step + threadIdx.y;
            below[i][lane] = column < i && i < width ? a[i * n + column] : 0;
        }
        if (threadIdx.y == 0) inverse[lane] = column < width ? 1 / a[column * (n + 1)] : 0;
        __syncthreads();
#pragma unroll 4
        for (int j = 0; j < 32; j++) EACH(r, 0, ROWS) {
            real solved = __shfl_sync(~0u, x[r][strip], j) * inverse[j];
            EACH(s, strip, STRIPS) x[r][s] -= solved * below[32 * s + lane][j];
        }
        EACH(r, 0, ROWS) if (IS_THERE(r, strip))
            b[(first + r) * n + column] = x[r][strip] * inverse[lane];
    }
}
