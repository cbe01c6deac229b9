"""`cuda:cpu`, a CUDA device on the host's cores that checks what a GPU hides."""

LACK = "cuda:cpu has only a part of CUDA, so this may need a GPU."
