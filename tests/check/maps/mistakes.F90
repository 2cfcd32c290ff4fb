! As mistakes.c, with allocatables and derived types.
module scenarios
  implicit none
  integer, parameter :: n = 3000
  logical :: mended
  type grid
    integer :: count
    real(8), pointer :: u(:)
  end type
contains
  real(8) function no_upload() result(total)
    real(8), allocatable :: rho(:)
    integer :: i
    allocate (rho(n), source=1d0)
    total = 0
    !$omp target enter data map(to: rho) ! no_upload:transfer
    rho(11:20) = 0.1d0
    if (mended) then
      !$omp target update to(rho)
    end if
    !$omp target map(tofrom: total) ! no_upload:region
    do i = 1, n
      total = total + rho(i)
    end do
    !$omp end target
    !$omp target exit data map(delete: rho)
  end function

  subroutine double(x)
    real(8) :: x(:)
    integer :: i
    !$omp target ! no_download:region
    do i = 1, n
      x(i) = 2*x(i)
    end do
    !$omp end target
  end subroutine

  real(8) function no_download() result(total)
    real(8), allocatable :: energy(:)
    allocate (energy(n), source=1d0)
    !$omp target data map(tofrom: energy)
    call double(energy)
    if (mended) then
      !$omp target update from(energy)
    end if
    total = sum(energy) ! no_download:host_read
    !$omp end target data
  end function

  real(8) function deallocated() result(total)
    real(8), allocatable :: old(:), next(:)
    allocate (old(n), source=1d0)
    !$omp target enter data map(to: old) ! deallocated:open
    if (mended) then
      !$omp target exit data map(delete: old)
    end if
    deallocate (old) ! deallocated:freed
    allocate (next(n), source=2d0)
    !$omp target map(to: next) map(from: total) ! deallocated:reused
    total = next(1)
    !$omp end target
  end function

  real(8) function component_stale() result(total)
    type(grid) :: g
    integer :: i
    g%count = n
    allocate (g%u(n), source=1d0)
    if (mended) then
      !$omp target map(tofrom: g%u)
      do i = 1, n
        g%u(i) = 3
      end do
      !$omp end target
    else
      !$omp target map(to: g%u) ! component_stale:region
      do i = 1, n
        g%u(i) = 3
      end do
      !$omp end target
    end if
    total = sum(g%u) ! component_stale:host_read
  end function

  real(8) function component_not_mapped() result(total)
    type(grid) :: g
    g%count = n
    allocate (g%u(n), source=1d0)
    if (mended) then
      !$omp target map(to: g%u) map(from: total)
      total = g%u(n)
      !$omp end target
    else
      !$omp target map(to: g) map(from: total) ! component_not_mapped:region
      total = g%u(g%count)
      !$omp end target
    end if
  end function
end module

program mistakes
  use scenarios
  implicit none
  character(32) :: name
  real(8) :: total
  call get_command_argument(1, name)
  mended = command_argument_count() > 1
  select case (name)
  case ('no_upload'); total = no_upload()
  case ('no_download'); total = no_download()
  case ('deallocated'); total = deallocated()
  case ('component_stale'); total = component_stale()
  case ('component_not_mapped'); total = component_not_mapped()
  case default; error stop 2
  end select
  print '(f0.2)', total
end program
