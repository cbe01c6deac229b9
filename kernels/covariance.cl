// For OpenCL and CUDA.

__kernel void covariance(__global const double* s, __global const double* t, __global double* k,
                         double drift, double cycle, double period, double memory, double noise,
                         long k_offset0, long k_offset1, long k_shape0, long k_shape1, long k_size,
                         long s_size, long t_size) {
    long at = get_global_id(0);
    if (k_shape0 != s_size || k_shape1 != t_size || k_size != s_size * t_size) {
        if (at == 0) wb_fail("k needs a row for each time in s, and a column for each in t.");
    } else if (at < k_size) {
        long i = at / k_shape1, j = at % k_shape1;
        double lag = fabs(s[i] - t[j]);
        double value = exp(-lag / memory) * (drift + cycle * cospi(2 * lag / period));
        k[at] = lag == 0 && k_offset0 + i == k_offset1 + j ? value + noise : value;
    }
}
