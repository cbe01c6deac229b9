"""From the typed tree to machine code for the CPU workers."""
