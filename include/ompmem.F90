! ompmem: OpenMP 6.0's device memory routines, and extensions to them. ompmem.h describes each.
!
! Compile this file with your program. The module re-exports what the compiler's omp_lib has and
! declares the rest, so a program may use it alone or beside omp_lib, with or without -fopenmp.
! It includes itself by name, to write ompx_fill and ompx_copy once for all types and kinds.
!
! SPDX-License-Identifier: MIT OR Apache-2.0

#if !defined(OMPMEM_PART)

#if defined(__GFORTRAN__)
#define HAS_ASYNC (__GNUC__ >= 13)
#define HAS_UID (__GNUC__ >= 15)
#define HAS_MEMSET (__GNUC__ >= 16)
#define HAS_CONTROL (__GNUC__ >= 17)
#elif defined(__flang__)
#define HAS_ASYNC 1
#define HAS_UID 0
#define HAS_MEMSET 1
#define HAS_CONTROL 1
#else
#define HAS_ASYNC 0
#define HAS_UID 0
#define HAS_MEMSET 0
#define HAS_CONTROL 0
#endif

! Through a macro, because CMake's search for dependencies would follow the name for ever.
#define THIS_FILE "ompmem.F90"

#define INTEGERS 1
#define LOGICALS 2
#define REALS 3
#define COMPLEXES 4
#define CHARACTERS 5

! The procedure for the type BASE and the kind WIDTH. They are public only because gfortran 12 warns otherwise.
#if defined(__GFORTRAN__)
#define SAME(word) word
#define SPECIFIC(verb) SAME(verb)SAME(BASE)SAME(_)WIDTH
#else
#define PASTED(verb, base, width) verb##base##_##width
#define JOINED(verb, base, width) PASTED(verb, base, width)
#define SPECIFIC(verb) JOINED(verb, BASE, WIDTH)
#endif

#if defined(__GFORTRAN__)
#define HAS_OTHER_REAL (WIDTH == 10 && __GFC_REAL_10__ || WIDTH == 16 && __GFC_REAL_16__)
#elif defined(__x86_64__)
#define HAS_OTHER_REAL (WIDTH == 2 || WIDTH == 3 || WIDTH == 10)
#else
#define HAS_OTHER_REAL (WIDTH == 2 || WIDTH == 3 || WIDTH == 16)
#endif

module ompmem
  use, intrinsic :: iso_c_binding, only: c_associated, c_char, c_double, c_f_pointer, c_float, c_float_complex, &
                                         c_int, c_int8_t, c_null_char, c_ptr, c_size_t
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
#if HAS_CONTROL
  use omp_lib, only: omp_control_tool, omp_control_tool_kind, omp_control_tool_result_kind, omp_control_tool_start, &
                     omp_control_tool_pause, omp_control_tool_flush, omp_control_tool_end, omp_control_tool_notool, &
                     omp_control_tool_nocallback, omp_control_tool_success, omp_control_tool_ignored
#endif
  implicit none
  private :: c_associated, c_char, c_double, c_f_pointer, c_float, c_float_complex, c_int, c_int8_t, c_null_char
  private :: c_ptr, c_size_t, text_at

  integer(c_int), parameter :: OMPMEM_VERSION_MAJOR = 0, OMPMEM_VERSION_MINOR = 2, OMPMEM_VERSION_PATCH = 0
  integer(c_int), parameter :: ompx_initial_device = -1, ompx_invalid_device = -2
  integer(c_int), parameter :: ompx_memory_device = 0, ompx_memory_pinned = 1, ompx_memory_shared = 2
  integer(c_int), parameter :: OMPMEM_CONTROL_PHASE = 28525
#if !HAS_CONTROL
  integer, parameter :: omp_control_tool_kind = c_int, omp_control_tool_result_kind = c_int
  integer(c_int), parameter :: omp_control_tool_start = 1, omp_control_tool_pause = 2, omp_control_tool_flush = 3, &
                               omp_control_tool_end = 4
  integer(c_int), parameter :: omp_control_tool_notool = -2, omp_control_tool_nocallback = -1, &
                               omp_control_tool_success = 0, omp_control_tool_ignored = 1
#endif

  type, bind(c) :: ompx_pointer_info_t
    type(c_ptr) :: base
    integer(c_size_t) :: size
    integer(c_int) :: device_num, kind
  end type

  type, bind(c) :: ompx_memory_info_t
    integer(c_size_t) :: total, free, live, cached
  end type

  ! A depobj_list is an array of integer(omp_depend_kind), which gfortran does not count as a C type.
  interface
#if !HAS_CONTROL
    integer(c_int) function omp_control_tool(command, modifier, arg) bind(c)
      import
      integer(c_int), value :: command, modifier
      character(kind=c_char), intent(in), optional :: arg(*)
    end function
#endif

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

    integer(c_int) function ompx_target_memory_info(device_num, info) bind(c)
      import
      integer(c_int), value :: device_num
      type(ompx_memory_info_t), intent(inout) :: info
    end function

    subroutine ompmem_get_version(major, minor, patch) bind(c)
      import
      integer(c_int), intent(out), optional :: major, minor, patch
    end subroutine

    integer(c_int) function ompx_fill_any(array, value, device) bind(c, name="ompmem_fortran_fill")
      import
      type(*), intent(inout), target :: array(..)
      type(*), intent(in) :: value
      integer(c_int), intent(in), optional :: device
    end function

    integer(c_int) function ompx_copy_any(to, from, to_device, from_device) bind(c, name="ompmem_fortran_copy")
      import
      type(*), intent(inout), target :: to(..)
      type(*), intent(in), target :: from(..)
      integer(c_int), intent(in), optional :: to_device, from_device
    end function
  end interface

#if defined(__GFORTRAN__)
  ! One C function for all types, so that gfortran makes no temporary for a logical section. ompmem compares the types.
  interface ompx_copy
    procedure ompx_copy_any
  end interface
#endif

#define OMPMEM_PART 1
#include THIS_FILE
#undef OMPMEM_PART

contains

#define OMPMEM_PART 2
#include THIS_FILE
#undef OMPMEM_PART

  ! Ends the process's current phase, and begins the one with this name, without its trailing blanks. "" begins none.
  subroutine ompx_set_phase(name)
    character(*), intent(in) :: name
    integer(c_int) :: ignored
#if defined(__flang__)
    ! Its omp_lib takes arg as an integer by reference, and it warns of a second interface for the routine.
    integer(c_size_t) :: words(len(name) / 8 + 1)
    words = transfer(trim(name)//c_null_char, words, size(words))
    ignored = omp_control_tool(OMPMEM_CONTROL_PHASE, 0_c_int, words(1))
#else
    interface
      integer(c_int) function control(command, modifier, arg) bind(c, name="omp_control_tool")
        import
        integer(c_int), value :: command, modifier
        character(kind=c_char), intent(in), optional :: arg(*)
      end function
    end interface
    ignored = control(OMPMEM_CONTROL_PHASE, 0_c_int, trim(name)//c_null_char)
#endif
  end subroutine

  ! The error message of this thread's last refused or failed call; empty if there has been none.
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

#elif !defined(WIDTH)

! Every kind. The library reads the array descriptors of these two compilers.
#if defined(__GFORTRAN__) || defined(__flang__)
#define WIDTH 1
#include THIS_FILE
#undef WIDTH
#define WIDTH 2
#include THIS_FILE
#undef WIDTH
#define WIDTH 3
#include THIS_FILE
#undef WIDTH
#define WIDTH 4
#include THIS_FILE
#undef WIDTH
#define WIDTH 8
#include THIS_FILE
#undef WIDTH
#define WIDTH 10
#include THIS_FILE
#undef WIDTH
#define WIDTH 16
#include THIS_FILE
#undef WIDTH
#endif

#elif !defined(BASE)

! Every type that has this kind.
#if WIDTH != 3 && WIDTH != 10 && (WIDTH != 16 || defined(__GFC_INT_16__) || defined(__flang__))
#define BASE INTEGERS
#include THIS_FILE
#undef BASE
#if WIDTH != 16 || defined(__GFORTRAN__)
#define BASE LOGICALS
#include THIS_FILE
#undef BASE
#endif
#endif
#if WIDTH == 4 || WIDTH == 8 || HAS_OTHER_REAL
#define BASE REALS
#include THIS_FILE
#undef BASE
#define BASE COMPLEXES
#include THIS_FILE
#undef BASE
#endif
#if WIDTH == 1 || WIDTH == 4 || (WIDTH == 2 && defined(__flang__))
#define BASE CHARACTERS
#include THIS_FILE
#undef BASE
#endif

#elif !defined(LITERAL)

! One type and kind: its interfaces in part 1, and its procedures in part 2.
! gfortran treats a kind as C-interoperable, and does not warn, if max() has derived it from one that is.
#if BASE == INTEGERS
#define ELEMENT integer(max(c_int8_t, WIDTH))
#define CONVERT int
#elif BASE == REALS && WIDTH >= 4
#define ELEMENT real(max(c_float, WIDTH))
#define CONVERT real
#elif BASE == REALS
#define ELEMENT real(WIDTH)
#elif BASE == COMPLEXES && WIDTH >= 4
#define ELEMENT complex(max(c_float_complex, WIDTH))
#elif BASE == COMPLEXES
#define ELEMENT complex(WIDTH)
#elif BASE == LOGICALS
#define ELEMENT logical(WIDTH)
#else
#define ELEMENT character(*, max(c_char, WIDTH))
#endif

! gfortran copies a section such as points%x unless it calls a C function, but C functions cannot take logical kinds.
#if defined(__GFORTRAN__) && BASE != LOGICALS
#define PLACE 1
#define AS_C(label) bind(c, name=label)
#else
#define PLACE 2
#define AS_C(label)
#endif

#if OMPMEM_PART == 1
  interface ompx_fill
#endif
#if OMPMEM_PART == PLACE
#if BASE == CHARACTERS
    integer(c_int) function SPECIFIC(ompx_fill_)(array, value, device) AS_C("ompmem_fortran_fill_text")
#else
    integer(c_int) function SPECIFIC(ompx_fill_)(array, value, device) AS_C("ompmem_fortran_fill")
#endif
#if PLACE == 1
      import
#endif
      ELEMENT, intent(inout), target :: array(..)
      ELEMENT, intent(in) :: value
      integer(c_int), intent(in), optional :: device
#if PLACE == 2 && BASE == CHARACTERS
      character(len(array), WIDTH) :: padded
      padded = value
      SPECIFIC(ompx_fill_) = ompx_fill_any(array, padded, device)
#elif PLACE == 2
      SPECIFIC(ompx_fill_) = ompx_fill_any(array, value, device)
#endif
    end function
#elif OMPMEM_PART == 1
    module procedure SPECIFIC(ompx_fill_)
#endif

#if OMPMEM_PART == 1
  end interface
#endif

#if !defined(__GFORTRAN__)
#if OMPMEM_PART == 1
  interface ompx_copy
    module procedure SPECIFIC(ompx_copy_)
  end interface
#else
  integer(c_int) function SPECIFIC(ompx_copy_)(to, from, to_device, from_device)
    ELEMENT, intent(inout), target :: to(..)
    ELEMENT, intent(in), target :: from(..)
    integer(c_int), intent(in), optional :: to_device, from_device
    SPECIFIC(ompx_copy_) = ompx_copy_any(to, from, to_device, from_device)
  end function
#endif
#endif

! The usual literals, which are converted as in an assignment.
#if defined(CONVERT) && (BASE != INTEGERS || WIDTH != 4)
#define LITERAL integer(c_int)
#define CONVERTING SPECIFIC(ompx_fill_integer_to_)
#include THIS_FILE
#endif
#if BASE == REALS && WIDTH > 4
#define LITERAL real(c_float)
#define CONVERTING SPECIFIC(ompx_fill_single_to_)
#include THIS_FILE
#endif
#if BASE == REALS && WIDTH >= 4 && WIDTH != 8
#define LITERAL real(c_double)
#define CONVERTING SPECIFIC(ompx_fill_double_to_)
#include THIS_FILE
#endif
#undef ELEMENT
#undef CONVERT
#undef PLACE
#undef AS_C

#else

#if OMPMEM_PART == 1
  interface ompx_fill
    module procedure CONVERTING
  end interface
#else
  integer(c_int) function CONVERTING (array, value, device) AS_C("")
    ELEMENT, intent(inout), target :: array(..)
    LITERAL, intent(in) :: value
    integer(c_int), intent(in), optional :: device
    CONVERTING = ompx_fill_any(array, CONVERT(value, WIDTH), device)
  end function
#endif
#undef LITERAL
#undef CONVERTING

#endif
