//! OpenMP device memory routines.
