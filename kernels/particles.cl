// For OpenCL and CUDA.

__kernel void attract(__global const real* some_position, __global const real* everyone_position,
                      __global const real* everyone_mass, __global real* field, real softening,
                      long some_size, long everyone_size) {
    long i = get_global_id(0);
    if (i >= some_size) return;
    __global const real* here = some_position + 3 * i;
    real ax = 0, ay = 0, az = 0;
    for (long j = 0; j < everyone_size; j++) {
        __global const real* there = everyone_position + 3 * j;
        real x = there[0] - here[0], y = there[1] - here[1], z = there[2] - here[2];
        real square = softening * softening + x * x + y * y + z * z;
        if (square != 0) {  // A body does not attract itself.
            // In this order, astronomical distances do not take a float out of its range.
            real inverse = rsqrt(square), pull = everyone_mass[j] * inverse * inverse * inverse;
            ax += pull * x, ay += pull * y, az += pull * z;
        }
    }
    field[3 * i] = ax, field[3 * i + 1] = ay, field[3 * i + 2] = az;
}

__kernel void advance(__global real* some_position, __global real* some_velocity,
                      __global const real* field, real kick, real drift, long field_size) {
    long at = get_global_id(0);
    if (at >= field_size) return;
    some_velocity[at] += kick * field[at];
    some_position[at] += drift * some_velocity[at];
}
