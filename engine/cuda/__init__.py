"""The CUDA back end: RawKernels on CuPy streams, replayed as one CUDA graph."""
