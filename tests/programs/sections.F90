#if !defined(TYPED)
! ompx_fill and ompx_copy on device 0, against the same assignments on the host. With the argument "map" the program's
! runtime maps the arrays, and otherwise the program associates them. It includes itself to try each type and kind.
#include "ompmem.F90"

program sections
  use, intrinsic :: iso_c_binding
  use ompmem
  implicit none
  integer, parameter :: rounds = 300
  integer(c_size_t), parameter :: zero = 0
  integer(c_int64_t) :: seed = 6
  character(9) :: how

  call get_command_argument(1, how)
  call cubes()
  call five_dimensions()
  call components()
  call kinds()
  call literals()
  call refusals()
  call assumed_sizes()
  call logical_components()
  print '(a)', "done"

contains

  subroutine check(holds, what)
    logical, intent(in) :: holds
    character(*), intent(in) :: what
    if (holds) return
    print '(3a)', what, ": ", ompx_target_last_error()
    error stop
  end subroutine

  integer function below(limit)
    integer, intent(in) :: limit
    seed = mod(48271*seed, 2147483647_c_int64_t)
    below = int(mod(seed, int(limit, c_int64_t)))
  end function

  ! The first index, the last and the step of `count` elements among 1:extent.
  function triplet(count, extent) result(t)
    integer, intent(in) :: count, extent
    integer :: t(3)
    t(3) = 1 + below(min(3, max(1, (extent - 1)/max(1, count - 1))))
    t(1) = 1 + below(extent - max(0, count - 1)*t(3))
    t(2) = t(1) + (count - 1)*t(3)
    if (below(3) == 0) t = [t(2), t(1), -t(3)]
    if (count == 0) t = [2, 1, 1]
  end function

  ! Gives the bytes at `host` a copy on the device.
  subroutine map(host, bits)
    type(c_ptr), intent(in) :: host
    integer, intent(in) :: bits
    integer(c_int8_t), pointer :: bytes(:)
    type(c_ptr) :: mapped
    call c_f_pointer(host, bytes, [bits/8])
    if (how == "map") then
      call enter(bytes, bits/8)
    else
      mapped = omp_target_alloc(size(bytes, kind=c_size_t), 0)
      call check(omp_target_associate_ptr(host, mapped, size(bytes, kind=c_size_t), zero, 0) == 0, "associate")
    end if
    mapped = omp_get_mapped_ptr(host, 0)
    call check(c_associated(mapped) .and. .not. c_associated(mapped, host), "a copy of its own")
    call check(omp_target_memcpy(mapped, host, size(bytes, kind=c_size_t), zero, zero, 0, -1) == 0, "upload")
  end subroutine

  subroutine enter(bytes, count)
    integer, intent(in) :: count
    integer(c_int8_t), intent(in) :: bytes(count)
    !$omp target enter data map(alloc: bytes) device(0)
  end subroutine

  ! Reads the device's copy of `host` without the functions under test.
  subroutine fetch(found, host, bits)
    type(c_ptr), intent(in) :: found, host
    integer, intent(in) :: bits
    call check(omp_target_memcpy(found, omp_get_mapped_ptr(host, 0), int(bits/8, c_size_t), zero, zero, -1, 0) == 0, "")
  end subroutine

#define CUT(t) t(1,1):t(2,1):t(3,1),t(1,2):t(2,2):t(3,2),t(1,3):t(2,3):t(3,3)
#define MORE(t) t(1, 4):t(2, 4):t(3, 4), t(1, 5):t(2, 5):t(3, 5)
#define BITS(array) storage_size(array)*size(array)
  ! c_loc is only for the kinds that C has.
#define ADDRESS(array) transfer(loc(array), c_null_ptr)

  ! Random shapes and sections, through every kind of argument.
  subroutine cubes()
    real(c_double), pointer :: a(:, :, :), b(:, :, :), on_device(:, :, :), found(:, :, :)
    real(c_double), allocatable :: model(:, :, :), plain(:, :, :), expected(:, :, :)
    integer :: n(3), m(3), s(3, 3), t(3, 3), round, i, count
    do round = 0, rounds - 1
      if (mod(round, 30) == 0) then
        do i = 1, 3
          n(i) = 2 + below(11)
          m(i) = 2 + below(11)
        end do
        allocate (a(n(1), n(2), n(3)), b(m(1), m(2), m(3)), found(n(1), n(2), n(3)))
        a = -1
        model = a
        b = reshape([(real(i, c_double), i=1, size(b))], m)
        plain = b + 0.5d0
        call map(c_loc(a), BITS(a))
        call c_f_pointer(omp_get_mapped_ptr(c_loc(a), 0), on_device, n)
        call map(c_loc(b), BITS(b))
        ! From here on, the host's values must be neither read nor changed.
        b = 0
      end if
      do i = 1, 3
        count = 1 + below(min(n(i), m(i)))
        if (below(60) == 0) count = 0
        s(:, i) = triplet(count, n(i))
        t(:, i) = triplet(count, m(i))
      end do
      select case (below(7))
      case (0)
        model(CUT(s)) = round
        call check(ompx_fill(a(CUT(s)), &
                             real(round, c_double)) == 0, "fill")
      case (1)
        model(CUT(s)) = round
        call check(ompx_fill(on_device(CUT(s)), &
                             round, device=0) == 0, "fill through a pointer")
      case (2)
        model(CUT(s)) = &
          plain(CUT(t)) - 0.5d0
        call check(ompx_copy(a(CUT(s)), &
                             b(CUT(t))) == 0, "copy")
      case (3)
        model(CUT(s)) = &
          plain(CUT(t)) - 0.5d0
        call check(ompx_copy(on_device(CUT(s)), &
                             b(CUT(t)), 0, 0) == 0, "copy to a pointer")
      case (4)
        model(CUT(s)) = &
          plain(CUT(t))
        call check(ompx_copy(a(CUT(s)), &
                             plain(CUT(t))) == 0, "upload")
      case (5)
        expected = b
        expected(CUT(t)) = &
          model(CUT(s))
        call check(ompx_copy(b(CUT(t)), &
                             a(CUT(s)), &
                             ompx_initial_device) == 0, "download")
        call check(.not. any(abs(b - expected) > 0), "what was downloaded")
        b = 0
      case default
        model(1, :, :) = model(n(1), n(2):1:-1, :)
        call check(ompx_copy(a(1, :, :), a(n(1), n(2):1:-1, :)) == 0, "copy of a face")
      end select
      call fetch(c_loc(found), c_loc(a), BITS(a))
      call check(.not. any(abs(found - model) > 0), "the device's cube")
      call check(.not. (any(abs(a + 1) > 0) .or. any(abs(b) > 0)), "the host's cubes")
    end do
  end subroutine

  subroutine five_dimensions()
    integer, parameter :: n(5) = [5, 4, 3, 4, 5]
    integer(c_int8_t), dimension(n(1), n(2), n(3), n(4), n(5)), target, save :: a, b, model, found
    integer(c_int8_t), target, save :: highest(2, 1, 1, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2), row(8)
    integer :: s(3, 5), t(3, 5), round, i, count
    b = reshape([(int(mod(i, 127), c_int8_t), i=1, size(b))], n)
    model = 0
    a = 0
    call map(c_loc(a), BITS(a))
    call map(c_loc(b), BITS(b))
    do round = 1, rounds/3
      do i = 1, 5
        count = 1 + below(n(i))
        s(:, i) = triplet(count, n(i))
        t(:, i) = triplet(count, n(i))
      end do
      associate (to => a(CUT(s), &
                         MORE(s)), &
                 same => model(CUT(s), &
                               MORE(s)), &
                 from => b(CUT(t), &
                           MORE(t)))
        if (mod(round, 2) == 0) then
          same = from
          call check(ompx_copy(to, from) == 0, "copy in five dimensions")
        else
          same = int(round, c_int8_t)
          call check(ompx_fill(to, round) == 0, "fill in five dimensions")
        end if
      end associate
      call fetch(c_loc(found), c_loc(a), BITS(a))
      call check(all(found == model), "five dimensions")
    end do
    highest = 0
    call map(c_loc(highest), 64)
    call check(ompx_fill(highest(:, :, :, 2:2, :, :, :, :, :, :, :, :, :, :, :), 1) == 0, "fill in 15 dimensions")
    call check(ompx_fill(highest(1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2), 2) == 0, "fill of an element")
    call fetch(c_loc(row), c_loc(highest), 64)
    call check(all(row == [0, 0, 1, 1, 2, 0, 1, 1]), "15 dimensions")
  end subroutine

  ! A temporary would not be mapped, and so be refused. The strides are no multiples of the elements.
  subroutine components()
    type :: particle
      complex(c_double) :: phase = 0
      real(c_double) :: mass = 0
      character(5) :: name = "....."
    end type
    type(particle), dimension(5, 3), target, save :: a, model, found
    call map(c_loc(a), BITS(a))
    model(::2, :)%phase = (1d0, 2d0)
    call check(ompx_fill(a(::2, :)%phase, (1d0, 2d0)) == 0, "fill of a component")
    model(2:3, 3:1:-2)%mass = 7
    call check(ompx_fill(a(2:3, 3:1:-2)%mass, 7) == 0, "fill of a component with a literal")
    model(::3, 2:)%name(2:4) = "ab"
    call check(ompx_fill(a(::3, 2:)%name(2:4), "ab") == 0, "fill of a substring")
    model(:, 1)%name = "too l"
    call check(ompx_fill(a(:, 1)%name, "too long") == 0, "fill with a long text")
    model(5:4:-1, 2)%mass = model(1:2, 1)%mass
    call check(ompx_copy(a(5:4:-1, 2)%mass, a(1:2, 1)%mass) == 0, "copy of a component")
    call fetch(c_loc(found), c_loc(a), BITS(a))
    call check(.not. any(abs(found%phase - model%phase) + abs(found%mass - model%mass) > 0), "numeric components")
    call check(all(found%name == model%name), "names")
  end subroutine

  subroutine kinds()
#define TYPED integer(1)
#define FIRST 1_1
#define SECOND -huge(1_1)
#include "sections.F90"
#define TYPED integer(2)
#define FIRST 1_2
#define SECOND -huge(1_2)
#include "sections.F90"
#define TYPED integer(4)
#define FIRST 1_4
#define SECOND -huge(1_4)
#include "sections.F90"
#define TYPED integer(8)
#define FIRST 1_8
#define SECOND -huge(1_8)
#include "sections.F90"
#define TYPED integer(16)
#define FIRST 1_16
#define SECOND -huge(1_16)
#include "sections.F90"
#define TYPED logical(1)
#define FIRST .true._1
#define SECOND .false._1
#include "sections.F90"
#define TYPED logical(2)
#define FIRST .true._2
#define SECOND .false._2
#include "sections.F90"
#define TYPED logical(4)
#define FIRST .true._4
#define SECOND .false._4
#include "sections.F90"
#define TYPED logical(8)
#define FIRST .true._8
#define SECOND .false._8
#include "sections.F90"
#define TYPED real(4)
#define FIRST 1.5_4
#define SECOND -0.1_4
#include "sections.F90"
#define TYPED complex(4)
#define FIRST (1.5_4, 2.0_4)
#define SECOND (0.1_4, 3.0_4)
#include "sections.F90"
#define TYPED real(8)
#define FIRST 1.5_8
#define SECOND -0.1_8
#include "sections.F90"
#define TYPED complex(8)
#define FIRST (1.5_8, 2.0_8)
#define SECOND (0.1_8, 3.0_8)
#include "sections.F90"
#define TYPED character(3)
#define FIRST "abc"
#define SECOND "d  "
#include "sections.F90"
#define TYPED character(3, 4)
#define FIRST 4_"abc"
#define SECOND 4_"d  "
#include "sections.F90"
#if defined(__GFC_REAL_10__) || defined(__x86_64__)
#define TYPED real(10)
#define FIRST 1.5_10
#define SECOND -0.1_10
#include "sections.F90"
#define TYPED complex(10)
#define FIRST (1.5_10, 2.0_10)
#define SECOND (0.1_10, 3.0_10)
#include "sections.F90"
#endif
#if defined(__GFORTRAN__)
#define TYPED real(16)
#define FIRST 1.5_16
#define SECOND -0.1_16
#include "sections.F90"
#define TYPED complex(16)
#define FIRST (1.5_16, 2.0_16)
#define SECOND (0.1_16, 3.0_16)
#include "sections.F90"
#define TYPED logical(16)
#define FIRST .true._16
#define SECOND .false._16
#include "sections.F90"
#else
#define TYPED real(2)
#define FIRST 1.5_2
#define SECOND -0.25_2
#include "sections.F90"
#define TYPED complex(3)
#define FIRST (1.5_3, 2.0_3)
#define SECOND (0.25_3, 3.0_3)
#include "sections.F90"
#define TYPED character(3, 2)
#define FIRST 2_"abc"
#define SECOND 2_"d  "
#include "sections.F90"
#endif
  end subroutine

  subroutine literals()
    real(c_double), target, save :: wide(3), found_wide(3)
    real(c_float), target, save :: narrow(2), found_narrow(2)
    character(3, 4), target, save :: text(1), found_text(1)
    call map(c_loc(wide), 192)
    call map(c_loc(narrow), 64)
    call map(ADDRESS(text), 96)
    call check(all([ompx_fill(wide, -3), ompx_fill(narrow, 0.1d0), ompx_fill(text, 4_"a")] == 0), "literals")
    call check(all([ompx_fill(wide(2:2), 0.1), ompx_fill(narrow(2:), 2)] == 0), "more literals")
    call fetch(c_loc(found_wide), c_loc(wide), 192)
    call fetch(c_loc(found_narrow), c_loc(narrow), 64)
    call fetch(ADDRESS(found_text), ADDRESS(text), 96)
    call check(.not. any(abs(found_wide - [-3d0, real(0.1, c_double), -3d0]) > 0), "widened")
    call check(.not. any(abs(found_narrow - [0.1, 2.0]) > 0) .and. found_text(1) == 4_"a  ", "narrowed and padded")
  end subroutine

  subroutine refused(status, cause)
    integer, intent(in) :: status
    character(*), intent(in) :: cause
    call check(status /= 0 .and. index(ompx_target_last_error(), cause) > 0, cause)
  end subroutine

  subroutine assumed_sizes()
    integer, target, save :: a(4, 4), found(4, 4)
    a = 1
    call map(c_loc(a), BITS(a))
    call check(ompx_fill(a(:, 1), 2) == 0, "a fill before those that do nothing")
    call empty_sections(a, a, 3)
    ! Later releases of gfortran warn of it.
#if !defined(__GFORTRAN__) || __GNUC__ == 12
    call without_a_size(a, a)
#endif
    call fetch(c_loc(found), c_loc(a), BITS(a))
    call check(all(found(:, 1) == 2) .and. all(found(:, 2:) == 1), "what is left of an array of assumed size")
  end subroutine

#if !defined(__GFORTRAN__) || __GNUC__ == 12
  subroutine without_a_size(row, table)
    integer, target :: row(*), table(4, *)
    call refused(ompx_fill(row, 0), "the array has an assumed size")
    call refused(ompx_fill(table, 0, ompx_initial_device), "the array has an assumed size")
    call refused(ompx_copy(row, row), "the destination has an assumed size")
    call refused(ompx_copy(row(:4), row), "the source has an assumed size")
    call check(ompx_fill(row(:4), 2) == 0, "a section of an array of assumed size")
  end subroutine
#endif

  subroutine empty_sections(row, table, three)
    integer, target :: row(16), table(4, 4)
    integer, intent(in) :: three
    call check(ompx_fill(row(3:1), 0) == 0 .and. ompx_fill(row(three:2), 0) == 0, "empty sections")
    call check(ompx_fill(row(three + 1:1), 0) == 0 .and. ompx_fill(table(1, three:1), 0) == 0, "more empty sections")
    call check(ompx_fill(table(three:1, :2), 0) == 0, "an empty first dimension")
    call check(ompx_copy(row(three:1), row(three:2)) == 0, "a copy of an empty section")
  end subroutine

  ! gfortran copies such a section for any but a C function.
  subroutine logical_components()
    type :: cell
      real(c_double) :: depth = 0
      logical :: is_wet = .false.
    end type
    type(cell), target, save :: cells(4), found(4)
    logical, target, save :: mask(4) = [.true., .false., .true., .true.]
    logical :: back(4)
    integer :: status
    call map(c_loc(cells), BITS(cells))
    call map(ADDRESS(mask), BITS(mask))
    call check(ompx_copy(cells%is_wet, mask) == 0, "copy to a logical component")
    call fetch(c_loc(found), c_loc(cells), BITS(cells))
    call check(all(found%is_wet .eqv. mask) .and. .not. any(cells%is_wet), "the device's copy of a logical component")
    call check(ompx_copy(back, cells%is_wet) == 0, "copy from a logical component")
    call check(all(back .eqv. mask), "a logical component that was downloaded")
    status = ompx_fill(cells%is_wet, .true.)
    call fetch(c_loc(found), c_loc(cells), BITS(cells))
    call check((status == 0 .eqv. all(found%is_wet)) .and. .not. any(cells%is_wet), "filled or refused")
#if defined(__GFORTRAN__)
    call refused(ompx_copy(mask, [1, 2, 3, 4]), "the destination is logical(4), but the source is integer(4)")
    call refused(ompx_copy(cells, found), "must have an intrinsic type")
#endif
  end subroutine

  subroutine refusals()
    integer, target, save :: a(4, 4), plain(4, 4), found(4, 2)
    integer, pointer :: too_long(:)
    a = 1
    plain = 2
    call map(c_loc(a), BITS(found))
    call c_f_pointer(omp_get_mapped_ptr(c_loc(a), 0), too_long, [2**28])
    call refused(ompx_fill(a(1, :), 0), "ompx_fill: only a part of the array")
    call refused(ompx_copy(a(:, 1), a(:2, 2)), "ompx_copy: the destination has the shape [4], but the source has [2]")
    call refused(ompx_copy(a(2:, 1), a(:3, 1)), "overlap")
    call refused(ompx_fill(a(:, 1), 0, 99), "there is no device 99")
    ! To LLVM's host devices, any memory of the host may be their own.
#if defined(__flang__)
    if (how /= "map") then
#endif
      call refused(ompx_fill(plain, 0), "is neither mapped to device 0 nor in its memory")
      call refused(ompx_copy(plain(:, 1), plain(:, 2)), "is neither mapped to device 0 nor in its memory")
      call refused(ompx_fill(too_long, 0), "overrun")
#if defined(__flang__)
    end if
#endif
    call fetch(c_loc(found), c_loc(a), BITS(found))
    call check(all(found == 1) .and. all(a == 1) .and. all(plain == 2), "what a refusal leaves")
    call check(ompx_fill(plain(::2, :), 3, ompx_initial_device) == 0, "fill on the host")
    call check(sum(plain) == 40, "the host's array")
  end subroutine
end program

#else

    block
      TYPED, target, save :: a(3, 2), found(3, 2)
      TYPED :: model(3, 2)
      character(1200) :: texts(2)
      a = FIRST
      model = a
      call map(ADDRESS(a), BITS(a))
      model(3:1:-2, 1) = SECOND
      model(3:2:-1, 2) = model(1:2, 1)
      call check(ompx_fill(a(3:1:-2, 1), SECOND) == 0, "fill of a kind")
      call check(ompx_copy(a(3:2:-1, 2), a(1:2, 1)) == 0, "copy of a kind")
      call fetch(ADDRESS(found), ADDRESS(a), BITS(a))
      ! As text, because every type can be compared so, whatever its padding holds.
      write (texts(1), *) found
      write (texts(2), *) model
      call check(texts(1) == texts(2), trim(texts(1)))
    end block
#undef TYPED
#undef FIRST
#undef SECOND

#endif
