// As much of OpenCL C as lets CUDA compile the kernels that serve both.
#define __global
#define __local __shared__
#define barrier(memory) __syncthreads()
#define AXIS(of, axis) ((long)(axis == 0 ? of.x : of.y))
#define get_local_id(axis) AXIS(threadIdx, axis)
#define get_local_size(axis) AXIS(blockDim, axis)
#define get_group_id(axis) AXIS(blockIdx, axis)
#define get_global_id(axis) (get_group_id(axis) * get_local_size(axis) + get_local_id(axis))
#define get_global_size(axis) (AXIS(gridDim, axis) * get_local_size(axis))
