"""Running tasks on workers: one small interface, its serial, Ray and MPI backends, and their scheduler."""
