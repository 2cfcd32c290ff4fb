! Directives in Fortran, for the profiler's tests.
subroutine push(field)
  real(8) :: field(1000)
  !$omp target update to(field)
end subroutine

program steps
  real(8) :: field(1000) = 0
  !$omp target enter data map(alloc: field)
  do i = 1, 3
    call push(field)
  end do
end program
