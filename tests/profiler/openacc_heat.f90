! Heat flows through a plate. A comment at the end of a line names it for the test.
module plate
  implicit none
  integer, parameter :: n = 128
contains
  real(8) function relax(new, old)
    real(8) :: new(n, n), old(n, n), change
    integer :: i, j
    change = 0
    !$acc parallel loop collapse(2) present(new, old) reduction(max:change) ! parallel
    do j = 2, n - 1
      do i = 2, n - 1
        new(i, j) = (old(i - 1, j) + old(i + 1, j) + old(i, j - 1) + old(i, j + 1))/4
        change = max(change, abs(new(i, j) - old(i, j)))
      end do
    end do
    relax = change
  end function

  subroutine heat(t, source)
    real(8) :: t(:, :), source(:)
    !$acc kernels copyin(source) present(t) ! kernels
    t(:, 1) = source
    !$acc end kernels
  end subroutine
end module

program main
  use openacc
  use plate
  implicit none
  real(8), allocatable :: t(:, :), next(:, :), source(:), history(:), table(:)
  real(8) :: change
  integer :: step, i, j
  allocate (t(n, n), next(n, n), source=0d0)
  allocate (source(n), source=100d0)
  allocate (history(n), table(n), source=0d0)
  !$acc enter data create(history) copyin(table) ! enter
  !$acc data copy(t) copyin(next) ! data
  do step = 1, 20
    call heat(t, source)
    change = relax(next, t)
    !$acc parallel loop collapse(2) async(1) ! queued
    do j = 2, n - 1
      do i = 2, n - 1
        t(i, j) = next(i, j)
      end do
    end do
    !$acc update self(t(:, 2)) async(1) ! update
    !$acc wait(1) ! wait
    !$acc serial present(history) ! serial
    history(step) = change
    !$acc end serial
  end do
  !$acc end data
  call acc_update_self(history(1:20)) ! routine
  !$acc exit data delete(history) ! exit
  print '(3f14.6)', sum(t), history(20), change
end program
