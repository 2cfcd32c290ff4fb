! Calls everything in the module once, on two host-backed devices.
program routines
  use, intrinsic :: iso_c_binding
#ifdef BESIDE_OMP_LIB
  use omp_lib
#endif
  use ompmem
  implicit none
  integer(c_size_t), parameter :: bytes = 96, zero = 0, one = 1, eight = 8
  integer(c_size_t), parameter :: whole(2) = [3, 4], origin(2) = 0, column(2) = [3, 1], last_column(2) = [0, 3]
  integer(c_int64_t), target :: grid(4, 3), pattern(2) = [5, 6]
  integer(c_int64_t), pointer :: direct(:)
  character(:), pointer :: uid
  character(20) :: padded
  type(ompx_pointer_info_t) :: info
  type(ompx_memory_info_t) :: memory
  type(c_ptr) :: buffer, pinned, shared
  integer :: host

  host = omp_get_initial_device()
  call check(omp_get_num_devices() == 2 .and. host == 2 .and. omp_get_device_num() == 2, "device numbers")
  call check(omp_is_initial_device() .and. ompx_target_last_error() == "", "start")
  call omp_set_default_device(1)
  call check(omp_get_default_device() == 1, "default device")
  uid => omp_get_uid_from_device(1)
  padded = uid
  call check(uid == "HOST-1" .and. len(uid) == 6 .and. omp_get_device_from_uid(padded) == 1, "uid")
  uid => omp_get_uid_from_device(ompx_invalid_device)
  call check(.not. associated(uid) .and. omp_get_device_from_uid("none") < -1, "no uid")

  buffer = omp_target_alloc(bytes, 1)
  call check(c_associated(omp_target_memset(buffer, 255, bytes, 1), buffer), "memset")
  call check(c_associated(omp_target_memset_async(buffer, 0, 2*eight, 1, 0), buffer), "memset_async")
  call expect([0, 0, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1])
  call check(ompx_target_fill(buffer, c_loc(pattern), 2*eight, bytes, 1) == 0, "fill")
  call check(ompx_target_fill_async(buffer, c_loc(pattern(2)), eight, 3*eight, 1, 0) == 0, "fill_async")
  call expect([6, 6, 6, 6, 5, 6, 5, 6, 5, 6, 5, 6])
  call check(ompx_target_fill_rect(buffer, c_loc(pattern), eight, 2, column, last_column, whole, 1) == 0, "fill_rect")
  call expect([6, 6, 6, 5, 5, 6, 5, 5, 5, 6, 5, 5])

  grid(1, :) = [1, 2, 3]
  call check(omp_target_memcpy_rect(buffer, c_loc(grid), eight, 2, column, last_column, origin, whole, whole, &
                                    1, host) == 0, "memcpy_rect")
  call check(omp_target_memcpy_rect_async(buffer, buffer, eight, 2, column, origin, last_column, whole, whole, &
                                          1, 1, 0) == 0, "memcpy_rect_async")
  call expect([1, 6, 6, 1, 2, 6, 5, 2, 3, 6, 5, 3])
  call check(omp_target_memcpy_async(buffer, buffer, eight, eight, 11*eight, 1, 1, 0) == 0, "memcpy_async")
  call expect([1, 3, 6, 1, 2, 6, 5, 2, 3, 6, 5, 3])

  pinned = ompx_target_alloc_pinned(2*eight, 1)
  shared = ompx_target_alloc_shared(eight, 1)
  call check(ompx_target_fill_batch([pinned, shared], [2*eight, eight], 2*one, c_loc(pattern), eight, 1) == 0, "batch")
  call c_f_pointer(pinned, direct, [2])
  call check(all(direct == 5), "pinned")
  call check(ompx_target_pointer_info(shared, info) == 0, "pointer_info")
  call check(c_associated(info%base, shared) .and. info%size == 8 .and. info%device_num == 1 .and. &
             info%kind == ompx_memory_shared, "the fields of pointer_info")

  call check(omp_target_associate_ptr(c_loc(grid), buffer, bytes, zero, 1) == 0, "associate")
  call check(omp_target_is_present(c_loc(grid), 1) /= 0, "is_present")
  call check(c_associated(omp_get_mapped_ptr(c_loc(grid), 1), buffer), "get_mapped_ptr")
  call check(omp_target_disassociate_ptr(c_loc(grid), 1) == 0, "disassociate")
  call check(omp_target_is_accessible(buffer, bytes, 1) /= 0, "is_accessible")

  call check(.not. c_associated(omp_target_memset(buffer, 0, bytes + 1, 1)), "overrun")
  call check(index(ompx_target_last_error(), "omp_target_memset: 97 bytes at offset 0 overrun") == 1, "last_error")
  call omp_target_free(buffer, 1)
  call check(ompx_target_memory_info(1, memory) == 0, "memory_info")
  call check(memory%total >= memory%free .and. memory%live == 8 .and. memory%cached == 128, "the fields of memory_info")
  call check(ompx_target_trim(1) >= bytes, "trim")
  print '(a)', "done"

contains

  subroutine check(holds, what)
    logical, intent(in) :: holds
    character(*), intent(in) :: what
    if (.not. holds) error stop what
  end subroutine

  subroutine expect(elements)
    integer, intent(in) :: elements(12)
    !$omp taskwait
    call check(omp_target_memcpy(c_loc(grid), buffer, bytes, zero, zero, ompx_initial_device, 1) == 0, "memcpy")
    if (all(reshape(grid, [12]) == elements)) return
    print *, grid, "should be", elements
    error stop
  end subroutine
end program
