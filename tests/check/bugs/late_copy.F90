! A result is fetched after its block has been freed.
program late_copy
  use iso_c_binding
  use omp_lib
  implicit none
  integer(c_size_t), parameter :: bytes = 8000, zero = 0
  real(8), target :: field(1000)
  type(c_ptr) :: block
  integer :: status, device, host
  device = omp_get_default_device()
  host = omp_get_initial_device()
  field = 1
  block = omp_target_alloc(bytes, device) ! allocated
  status = omp_target_memcpy(block, c_loc(field), bytes, zero, zero, device, host)
#ifndef MENDED
  call omp_target_free(block, device) ! freed
#endif
  status = omp_target_memcpy(c_loc(field), block, bytes, zero, zero, host, device) ! found
#ifdef MENDED
  call omp_target_free(block, device)
#endif
  print '(f0.1)', field(1)
end program
