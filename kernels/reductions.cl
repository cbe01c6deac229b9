// For OpenCL and CUDA.

enum { SUM, DOT, MIN, MAX };

// As in NumPy, a NaN wins.
#define COMBINE(a, b) \
    (operation < MIN ? a + b : (operation == MIN ? a < b : a > b) || a != a ? a : b)

// A group of 256 threads makes each share.
__kernel void fold(__global const real* x, __global const real* y, __global real* shares,
                   long operation, long x_size) {
    __local real results[256];
    real own = 0;
    if (operation >= MIN) own = x[0];
    for (long i = get_global_id(0); i < x_size; i += get_global_size(0)) {
        real value = operation == DOT ? x[i] * y[i] : x[i];
        own = COMBINE(own, value);
    }
    int me = get_local_id(0);
    results[me] = own;
    for (int others = 128; others > 0; others /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (me < others) results[me] = COMBINE(results[me], results[me + others]);
    }
    if (me == 0) shares[get_group_id(0)] = results[0];
}
