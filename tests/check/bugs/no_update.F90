! An array is mapped with `alloc`, and fetched without ever having been sent.
program no_update
  implicit none
  real(8) :: field(1000)
  field = 1
  !$omp target enter data map(alloc: field) ! allocated
#ifdef MENDED
  !$omp target update to(field)
#endif
  !$omp target update from(field) ! found
  !$omp target exit data map(delete: field)
  print '(f0.1)', field(1)
end program
