! Sets an array on the default device to 1, and then its first column to -1.
!
!   gfortran include/ompmem.F90 examples/fill.f90 -Ltarget/release -Wl,-rpath,target/release -lompmem
program fill
  use, intrinsic :: iso_c_binding
  use ompmem
  implicit none
  real(c_double) :: grid(4, 3)
  real(c_double), pointer :: on_device(:, :)
  integer :: device

  device = omp_get_default_device()
  call c_f_pointer(omp_target_alloc(c_sizeof(grid), device), on_device, shape(grid))
  call check(ompx_fill(on_device, 1))
  call check(ompx_fill(on_device(:, 1), -1))
  call check(ompx_copy(grid, on_device))
  call omp_target_free(c_loc(on_device), device)
  print '(3f5.1)', transpose(grid)

contains

  subroutine check(status)
    integer(c_int), intent(in) :: status
    if (status /= 0) error stop ompx_target_last_error()
  end subroutine
end program
