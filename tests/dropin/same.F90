! A Fortran program that knows nothing of ompmem, and must print the same with and without it.
program same
  use, intrinsic :: iso_c_binding
  use omp_lib
  implicit none
  integer, parameter :: n = 1000
  integer(c_size_t), parameter :: bytes = 4 * n, zero = 0
  integer(c_int), target :: sent(n), received(n)
  integer(c_int) :: host, device, i
  type(c_ptr) :: block

  host = omp_get_initial_device()
  call omp_set_default_device(host / 2)
  device = omp_get_default_device()
  print '(a, 3i3)', 'devices, initial, default:', omp_get_num_devices(), host, device

  sent = [(i, i = 1, n)]
  received = 0
  block = omp_target_alloc(bytes, device)
  if (omp_target_memcpy(block, c_loc(sent), bytes, zero, zero, device, host) /= 0) error stop 'upload'
#ifdef __flang__
  if (.not. c_associated(omp_target_memset(block, 1_c_int, 40_c_size_t, device), block)) error stop 'memset'
#endif
  if (device /= host) then
    if (omp_target_associate_ptr(c_loc(received), block, bytes, zero, device) /= 0) error stop 'associate'
  else
    if (omp_target_memcpy(c_loc(received), block, bytes, zero, zero, host, device) /= 0) error stop 'download'
  end if
#ifdef __flang__
  ! flang 22 cannot link a target region for the host's devices, but it moves data.
  !$omp target update from(received)
  received = received + 2
  !$omp target update to(received)
#else
  !$omp target map(tofrom: received)
  do i = 1, n
    received(i) = received(i) + 2
  end do
  !$omp end target
#endif
  if (device /= host) then
    if (omp_target_disassociate_ptr(c_loc(received), device) /= 0) error stop 'disassociate'
    if (omp_target_memcpy(c_loc(received), block, bytes, zero, zero, host, device) /= 0) error stop 'download'
  end if
  if (received(n) /= n + 2) error stop 'the region did not see the copy'
  print '(a, 3i12)', 'received:', received(1), received(11), sum(received)
  call omp_target_free(block, device)
end program
