// Whether a factorisation failed. cuSOLVER's `info` does not tell of an infinite pivot. One block.

extern "C" __global__ void judge(const double* a, long n, const int* info, int* failed) {
    int bad = *info != 0;
    for (long i = threadIdx.x; i < n; i += blockDim.x) bad |= !isfinite(a[i * n + i]);
    bad = __syncthreads_or(bad);
    if (threadIdx.x == 0) *failed = bad;
}
