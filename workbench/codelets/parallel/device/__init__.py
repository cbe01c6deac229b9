"""From the typed tree to CUDA and OpenCL kernels, and their launches."""
