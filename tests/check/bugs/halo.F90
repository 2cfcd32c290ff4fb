! A loop writes a halo cell that the allocatable array does not have.
program halo
  implicit none
  integer, parameter :: n = 1000
  real(8), allocatable :: u(:), v(:)
  integer :: i, last
#ifdef MENDED
  allocate (u(n + 1), v(n))
#else
  allocate (u(n), v(n))
#endif
  last = n + 1
  v = 2
  !$omp target teams distribute parallel do map(from: u) map(to: v) ! allocated, freed, found
  do i = 1, last
    u(i) = v(min(i, n))
  end do
  print '(f0.1)', u(n)
end program
