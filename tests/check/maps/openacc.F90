! As mistakes.F90, in OpenACC. The scenarios that start with `valid` have no mistake.
module scenarios
  use openacc
  implicit none
  integer, parameter :: n = 3000
  logical :: mended
  type grid
    integer :: count
    real(8), allocatable :: u(:)
  end type
contains
  real(8) function no_upload() result(total)
    real(8), allocatable :: rho(:)
    integer :: i
    allocate (rho(n), source=1d0)
    total = 0
    !$acc enter data copyin(rho) ! no_upload:transfer
    rho(11:20) = 0.1d0
    if (mended) then
      !$acc update device(rho)
    end if
    !$acc parallel loop present(rho) reduction(max:total) ! no_upload:region
    do i = 11, 20
      total = max(total, rho(i))
    end do
    !$acc exit data delete(rho)
  end function

  subroutine scale(x)
    real(8) :: x(:)
    !$acc kernels ! no_download:region
    x = 0.1d0*x
    !$acc end kernels
  end subroutine

  real(8) function no_download() result(total)
    real(8), allocatable :: energy(:)
    allocate (energy(n), source=1d0)
    !$acc data copy(energy)
    call scale(energy)
    if (mended) call acc_update_self(energy)
    total = energy(7) ! no_download:host_read
    !$acc end data
  end function

  real(8) function deallocated() result(total)
    real(8), allocatable :: old(:), new(:)
    allocate (old(n), source=1d0)
    call acc_copyin(old) ! deallocated:open
    if (mended) call acc_delete(old)
    deallocate (old) ! deallocated:freed
    allocate (new(n), source=2d0)
    !$acc serial copyin(new) copyout(total)
    total = new(7)
    !$acc end serial
  end function

  real(8) function overrun() result(total)
    real(8), allocatable :: a(:), b(:)
    integer :: i, last
    allocate (a(n), b(n))
    last = merge(n, n + 1, mended)
    !$acc data copyout(a, b) ! overrun:allocated
    !$acc parallel loop
    do i = 1, last
      a(i) = 1
      b(min(i, n)) = 2
    end do
    !$acc end data
    total = a(1) + b(1)
  end function

  real(8) function create_for_copyin() result(total)
    integer, allocatable :: weights(:), doubled(:)
    allocate (weights(n), doubled(n), source=3)
    !$acc data create(weights) copyout(doubled) ! create_for_copyin:mapped
    !$acc update device(weights) if(mended)
    !$acc kernels ! create_for_copyin:region
    doubled(:) = 2*weights
    !$acc end kernels
    !$acc end data
    total = doubled(7)
  end function

  real(8) function valid_component() result(total)
    type(grid) :: g
    integer :: i
    g%count = n
    allocate (g%u(n), source=1d0)
    !$acc enter data copyin(g)
    !$acc enter data copyin(g%u)
    !$acc parallel loop present(g)
    do i = 1, n
      g%u(i) = g%u(i) + i
    end do
    !$acc exit data copyout(g%u)
    !$acc exit data delete(g)
    total = sum(g%u)
  end function

  subroutine add(x, count, y)
    integer :: count, i
    real(8) :: x(count), work(n)
    real(8), optional :: y(count)
    !$acc declare create(work)
    !$acc update device(y) if_present
    !$acc parallel loop copy(x) copyin(y) present(work)
    do i = 1, count
      work(i) = i
      if (present(y)) work(i) = y(i)
      x(i) = x(i) + work(i)
    end do
  end subroutine

  real(8) function valid_arguments() result(total)
    real(8), allocatable :: a(:, :), b(:)
    allocate (a(n, 2), source=1d0)
    allocate (b(n), source=2d0)
    call add(a(:, 1), n)
    !$acc data copy(a)
    call add(a(:, 2), n, b)
    call add(a(:, 1), n/2)
    !$acc end data
    total = sum(a)
  end function

  real(8) function valid_routines() result(total)
    real(8), allocatable :: a(:, :)
    allocate (a(n, 2), source=1d0)
    call acc_create(a, 16*n)
    call acc_update_device_async(a, 16_8*n, 1)
    call acc_wait_async(1, 2)
    call acc_wait(2)
    call acc_present_or_copyin(a)
    call scale(a(:, 2))
    call acc_update_self_async(a(:, 2), 3)
    call acc_wait_all()
    total = sum(a)
    call acc_delete_finalize(a)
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
  case ('overrun'); total = overrun()
  case ('create_for_copyin'); total = create_for_copyin()
  case ('valid_component'); total = valid_component()
  case ('valid_arguments'); total = valid_arguments()
  case ('valid_routines'); total = valid_routines()
  case default; error stop 2
  end select
  print '(f0.2)', total
end program
