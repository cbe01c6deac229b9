// For OpenCL and CUDA.

__kernel void diffuse(__global const real* above, __global const real* u,
                      __global const real* below, __global real* result,
                      real rate, long first, long end, long u_shape0, long u_shape1) {
    long at = get_global_id(0), columns = u_shape1, i = at / columns, j = at % columns;
    if (i >= u_shape0) return;
    real value = u[at];
    if (first <= i && i < end && 0 < j && j < columns - 1) {
        real north = i > 0 ? u[at - columns] : above[j];
        real south = i + 1 < u_shape0 ? u[at + columns] : below[j];
        value += rate * (north + south + u[at - 1] + u[at + 1] - 4 * value);
    }
    result[at] = value;
}
