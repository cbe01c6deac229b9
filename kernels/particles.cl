// For OpenCL and CUDA.

// Each of a body's 8 threads takes an eighth of the others, so that a few bodies fill a GPU.
__kernel void attract(__global const real* some_position, __global const real* everyone_position,
                      __global const real* everyone_mass, __global real* field, real softening,
                      long some_size, long everyone_size) {
    __local real shares[3][8][32];
    long i = get_global_id(0);
    int me = get_local_id(0), part = get_local_id(1);
    __global const real* here = some_position + 3 * min(i, some_size - 1);
    real hx = here[0], hy = here[1], hz = here[2], ax = 0, ay = 0, az = 0;
    #pragma unroll 4
    for (long j = part * everyone_size / 8; j < (part + 1) * everyone_size / 8; j++) {
        __global const real* there = everyone_position + 3 * j;
        real x = there[0] - hx, y = there[1] - hy, z = there[2] - hz;
        real square = softening * softening + x * x + y * y + z * z;
        // A body does not attract itself.
        real inverse = rsqrt(square != 0 ? square : 1), mass = square != 0 ? everyone_mass[j] : 0;
        // In this order, astronomical distances do not take a float out of its range.
        real pull = mass * inverse * inverse * inverse;
        ax += pull * x, ay += pull * y, az += pull * z;
    }
    shares[0][part][me] = ax, shares[1][part][me] = ay, shares[2][part][me] = az;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (i < some_size && part < 3) {
        real total = 0;
        for (int other = 0; other < 8; other++) total += shares[part][other][me];
        field[3 * i + part] = total;
    }
}

__kernel void advance(__global real* some_position, __global real* some_velocity,
                      __global const real* field, real kick, real drift, long field_size) {
    long at = get_global_id(0);
    if (at >= field_size) return;
    some_velocity[at] += kick * field[at];
    some_position[at] += drift * some_velocity[at];
}
