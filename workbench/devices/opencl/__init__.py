"""OpenCL devices. Only what drives one imports PyOpenCL."""
