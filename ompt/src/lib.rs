//! The OpenMP tool interface.
