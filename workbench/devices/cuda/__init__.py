"""NVIDIA's GPUs. Only what drives one imports CuPy."""
