"""`cuda` and `opencl` variants: reading their source with libclang, and adapting it."""
