! Times ompx_fill and ompx_copy on a mapped 256**3 array, beside the target loops that do the same.
!
!   gfortran -O3 -fopenmp -foffload=nvptx-none include/ompmem.F90 benches/sections.F90 -Ltarget/release -lompmem
!   LD_LIBRARY_PATH=target/release ./a.out
program sections
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use ompmem
  implicit none
  integer, parameter :: n = 256, samples = 101
  integer, parameter :: whole = 1, first_face = 2, second_face = 3, third_face = 4, reversed_face = 5
  character(*), parameter :: names(5) = [character(32) :: "a = v", "a(1,:,:) = v", "a(:,1,:) = v", "a(:,:,1) = v", &
                                         "a(1,:,:) = a(n,n:1:-1,:)"]
  real(real64), allocatable :: a(:, :, :), model(:, :, :)
  real(real64) :: times(samples, 2)
  integer :: job, sample, side, i

  if (omp_get_num_devices() == 0) error stop "there is no device"
  allocate (a(n, n, n), model(n, n, n))
  !$omp target enter data map(alloc: a)
  print '(a32, 3a12)', "Medians in us", "ompmem", "loop", "ratio"
  do job = 1, size(names)
    do side = 1, 2
      call verify(job, side)
    end do
    do sample = 1, samples
      do side = 1, 2
        times(sample, side) = microseconds(job, side, real(sample, real64) + 0.1d0)
      end do
    end do
    associate (medians => [(median(times(:, side)), side=1, 2)])
      print '(a32, 2f12.1, f12.3)', names(job), medians, medians(1)/medians(2)
    end associate
  end do
  !$omp target exit data map(delete: a)

contains

  subroutine verify(job, side)
    integer, intent(in) :: job, side
    do i = 1, n
      a(:, i, :) = i
    end do
    model = a
    select case (job)
    case (whole); model = -0.1d0
    case (first_face); model(1, :, :) = -0.1d0
    case (second_face); model(:, 1, :) = -0.1d0
    case (third_face); model(:, :, 1) = -0.1d0
    case (reversed_face); model(1, :, :) = a(n, n:1:-1, :)
    end select
    !$omp target update to(a)
    times(1, side) = microseconds(job, side, -0.1d0)
    !$omp target update from(a)
    if (any(abs(a - model) > 0)) error stop "a wrong result"
  end subroutine

  real(real64) function microseconds(job, side, v)
    integer, intent(in) :: job, side
    real(real64), intent(in) :: v
    integer(int64) :: start, finish, rate
    call system_clock(start, rate)
    if (side == 2) then
      call loop(job, a, v)
    else if (routine(job, v) /= 0) then
      error stop ompx_target_last_error()
    end if
    call system_clock(finish)
    microseconds = 1d6*real(finish - start, real64)/real(rate, real64)
  end function

  integer function routine(job, v)
    integer, intent(in) :: job
    real(real64), intent(in) :: v
    select case (job)
    case (whole); routine = ompx_fill(a, v)
    case (first_face); routine = ompx_fill(a(1, :, :), v)
    case (second_face); routine = ompx_fill(a(:, 1, :), v)
    case (third_face); routine = ompx_fill(a(:, :, 1), v)
    case default; routine = ompx_copy(a(1, :, :), a(n, n:1:-1, :))
    end select
  end function

  ! The explicit shape spares each region a descriptor. Under GCC 12, simd would make these slower.
  subroutine loop(job, a, v)
    integer, intent(in) :: job
    real(real64), intent(inout) :: a(n, n, n)
    real(real64), value :: v
    integer :: i, j, k
    select case (job)
    case (whole)
      !$omp target teams distribute parallel do collapse(3)
      do k = 1, n; do j = 1, n; do i = 1, n
        a(i, j, k) = v
      end do; end do; end do
    case (first_face)
      !$omp target teams distribute parallel do collapse(2)
      do k = 1, n; do j = 1, n
        a(1, j, k) = v
      end do; end do
    case (second_face)
      !$omp target teams distribute parallel do collapse(2)
      do k = 1, n; do i = 1, n
        a(i, 1, k) = v
      end do; end do
    case (third_face)
      !$omp target teams distribute parallel do collapse(2)
      do j = 1, n; do i = 1, n
        a(i, j, 1) = v
      end do; end do
    case default
      !$omp target teams distribute parallel do collapse(2)
      do k = 1, n; do j = 1, n
        a(1, j, k) = a(n, n + 1 - j, k)
      end do; end do
    end select
  end subroutine

  real(real64) function median(values)
    real(real64), intent(in) :: values(:)
    integer :: i
    median = minval(values, [(2*count(values <= values(i)) > size(values), i=1, size(values))])
  end function
end program
