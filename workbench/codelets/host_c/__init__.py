"""`c` and `cpp` variants: plain functions that Clang compiles for the CPU workers."""
