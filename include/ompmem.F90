! ompmem: OpenMP 6.0's device memory routines, and extensions to them. ompmem.h describes each.
!
! Compile this file with your program. The module passes on what the compiler's omp_lib has and
! declares the rest, so a program may use it alone or beside omp_lib, with or without -fopenmp.
!
! SPDX-License-Identifier: MIT OR Apache-2.0

#if defined(__GFORTRAN__)
#define HAS_ASYNC (__GNUC__ >= 13)
#define HAS_UID (__GNUC__ >= 15)
#define HAS_MEMSET (__GNUC__ >= 16)
#elif defined(__flang__)
#define HAS_ASYNC 1
#define HAS_UID 0
#define HAS_MEMSET 1
#else
#define HAS_ASYNC 0
#define HAS_UID 0
#define HAS_MEMSET 0
#endif

module ompmem
  use, intrinsic :: iso_c_binding, only: c_associated, c_char, c_f_pointer, c_int, c_null_char, c_ptr, c_size_t
  use omp_lib, only: omp_depend_kind, omp_get_num_devices, omp_get_initial_device, omp_get_device_num, &
                     omp_is_initial_device, omp_get_default_device, omp_set_default_device, &
                     omp_target_alloc, omp_target_free, omp_target_memcpy, omp_target_memcpy_rect, &
                     omp_target_associate_ptr, omp_target_disassociate_ptr, omp_target_is_present
#if HAS_ASYNC
  use omp_lib, only: omp_target_memcpy_async, omp_target_memcpy_rect_async, omp_target_is_accessible, omp_get_mapped_ptr
#endif
#if HAS_UID
  use omp_lib, only: omp_get_uid_from_device, omp_get_device_from_uid
#endif
#if HAS_MEMSET
  use omp_lib, only: omp_target_memset, omp_target_memset_async
#endif
  implicit none
  private :: c_associated, c_char, c_f_pointer, c_int, c_null_char, c_ptr, c_size_t, text_at

  integer(c_int), parameter :: ompx_initial_device = -1, ompx_invalid_device = -2
  integer(c_int), parameter :: ompx_memory_device = 0, ompx_memory_pinned = 1, ompx_memory_shared = 2

  type, bind(c) :: ompx_pointer_info_t
    type(c_ptr) :: base
    integer(c_size_t) :: size
    integer(c_int) :: device_num, kind
  end type

  ! A depobj_list is an array of integer(omp_depend_kind), which gfortran does not count as a C type.
  interface
#if !HAS_MEMSET
    type(c_ptr) function omp_target_memset(ptr, val, count, device_num) bind(c)
      import
      type(c_ptr), value :: ptr
      integer(c_int), value :: val, device_num
      integer(c_size_t), value :: count
    end function

    type(c_ptr) function omp_target_memset_async(ptr, val, count, device_num, depobj_count, depobj_list) bind(c)
      import
      type(c_ptr), value :: ptr
      integer(c_int), value :: val, device_num, depobj_count
      integer(c_size_t), value :: count
      type(*), optional :: depobj_list(*)
    end function
#endif

#if !HAS_ASYNC
    integer(c_int) function omp_target_memcpy_async(dst, src, length, dst_offset, src_offset, dst_device_num, &
                                                    src_device_num, depobj_count, depobj_list) bind(c)
      import
      type(c_ptr), value :: dst, src
      integer(c_size_t), value :: length, dst_offset, src_offset
      integer(c_int), value :: dst_device_num, src_device_num, depobj_count
      type(*), optional :: depobj_list(*)
    end function

    integer(c_int) function omp_target_memcpy_rect_async(dst, src, element_size, num_dims, volume, dst_offsets, &
        src_offsets, dst_dimensions, src_dimensions, dst_device_num, src_device_num, depobj_count, depobj_list) bind(c)
      import
      type(c_ptr), value :: dst, src
      integer(c_size_t), value :: element_size
      integer(c_int), value :: num_dims, dst_device_num, src_device_num, depobj_count
      integer(c_size_t), intent(in) :: volume(*), dst_offsets(*), src_offsets(*), dst_dimensions(*), src_dimensions(*)
      type(*), optional :: depobj_list(*)
    end function

    integer(c_int) function omp_target_is_accessible(ptr, size, device_num) bind(c)
      import
      type(c_ptr), value :: ptr
      integer(c_size_t), value :: size
      integer(c_int), value :: device_num
    end function

    type(c_ptr) function omp_get_mapped_ptr(ptr, device_num) bind(c)
      import
      type(c_ptr), value :: ptr
      integer(c_int), value :: device_num
    end function
#endif

    type(c_ptr) function ompx_target_alloc_pinned(size, device_num) bind(c)
      import
      integer(c_size_t), value :: size
      integer(c_int), value :: device_num
    end function

    type(c_ptr) function ompx_target_alloc_shared(size, device_num) bind(c)
      import
      integer(c_size_t), value :: size
      integer(c_int), value :: device_num
    end function

    integer(c_size_t) function ompx_target_trim(device_num) bind(c)
      import
      integer(c_int), value :: device_num
    end function

    integer(c_int) function ompx_target_fill(dst, pattern, pattern_size, size, device_num) bind(c)
      import
      type(c_ptr), value :: dst, pattern
      integer(c_size_t), value :: pattern_size, size
      integer(c_int), value :: device_num
    end function

    integer(c_int) function ompx_target_fill_async(dst, pattern, pattern_size, size, device_num, depobj_count, &
                                                   depobj_list) bind(c)
      import
      type(c_ptr), value :: dst, pattern
      integer(c_size_t), value :: pattern_size, size
      integer(c_int), value :: device_num, depobj_count
      type(*), optional :: depobj_list(*)
    end function

    ! As in omp_target_memcpy_rect, the lists are in C's order: the last entry is Fortran's first index.
    integer(c_int) function ompx_target_fill_rect(dst, pattern, element_size, num_dims, volume, offsets, dimensions, &
                                                  device_num) bind(c)
      import
      type(c_ptr), value :: dst, pattern
      integer(c_size_t), value :: element_size
      integer(c_int), value :: num_dims, device_num
      integer(c_size_t), intent(in) :: volume(*), offsets(*), dimensions(*)
    end function

    integer(c_int) function ompx_target_fill_batch(dsts, sizes, count, pattern, pattern_size, device_num) bind(c)
      import
      type(c_ptr), intent(in) :: dsts(*)
      integer(c_size_t), intent(in) :: sizes(*)
      integer(c_size_t), value :: count, pattern_size
      type(c_ptr), value :: pattern
      integer(c_int), value :: device_num
    end function

    integer(c_int) function ompx_target_pointer_info(ptr, info) bind(c)
      import
      type(c_ptr), value :: ptr
      type(ompx_pointer_info_t), intent(inout) :: info
    end function
  end interface

contains

  ! Why this thread's last refused or failed call was; empty if there has been none.
  function ompx_target_last_error() result(message)
    character(:), allocatable :: message
    character(:), pointer :: text
    interface
      type(c_ptr) function last_error() bind(c, name="ompx_target_last_error")
        import
      end function
    end interface
    text => text_at(last_error())
    message = text
  end function

#if !HAS_UID
  function omp_get_uid_from_device(device_num) result(uid)
    integer, intent(in) :: device_num
    character(:), pointer :: uid
    interface
      type(c_ptr) function uid_of(device_num) bind(c, name="omp_get_uid_from_device")
        import
        integer(c_int), value :: device_num
      end function
    end interface
    uid => text_at(uid_of(int(device_num, c_int)))
  end function

  integer function omp_get_device_from_uid(uid)
    character(*), intent(in) :: uid
    interface
      integer(c_int) function device_of(uid) bind(c, name="omp_get_device_from_uid")
        import
        character(kind=c_char), intent(in) :: uid(*)
      end function
    end interface
    omp_get_device_from_uid = device_of(trim(uid)//c_null_char)
  end function
#endif

  ! The C string itself, not a copy; disassociated for NULL.
  function text_at(address) result(text)
    type(c_ptr), intent(in) :: address
    character(:), pointer :: text
    interface
      integer(c_size_t) function strlen(address) bind(c)
        import
        type(c_ptr), value :: address
      end function
    end interface
    text => null()
    if (c_associated(address)) call point(strlen(address))
  contains
    subroutine point(length)
      integer(c_size_t), intent(in) :: length
      character(length), pointer :: whole
      call c_f_pointer(address, whole)
      text => whole
    end subroutine
  end function
end module
