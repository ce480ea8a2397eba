"""One small interface to workers, and its serial, Ray and MPI backends."""
