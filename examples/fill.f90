! Sets an array on the default device to 1, and then its first column to -1.
!
!   gfortran include/ompmem.F90 examples/fill.f90 -Ltarget/release -Wl,-rpath,target/release -lompmem
program fill
  use, intrinsic :: iso_c_binding
  use ompmem
  implicit none
  real(c_double), target :: grid(4, 3), value
  integer(c_size_t), parameter :: zero = 0, volume(2) = [1, 4], offsets(2) = [0, 0], dimensions(2) = [3, 4]
  type(c_ptr) :: buffer
  integer :: device

  device = omp_get_default_device()
  buffer = omp_target_alloc(c_sizeof(grid), device)
  value = 1
  call check(ompx_target_fill(buffer, c_loc(value), c_sizeof(value), c_sizeof(grid), device))
  ! The lists are in C's order, so the last entry is Fortran's first index.
  value = -1
  call check(ompx_target_fill_rect(buffer, c_loc(value), c_sizeof(value), 2, volume, offsets, dimensions, device))
  call check(omp_target_memcpy(c_loc(grid), buffer, c_sizeof(grid), zero, zero, omp_get_initial_device(), device))
  call omp_target_free(buffer, device)
  print '(3f5.1)', transpose(grid)

contains

  subroutine check(status)
    integer(c_int), intent(in) :: status
    if (status /= 0) error stop ompx_target_last_error()
  end subroutine
end program
