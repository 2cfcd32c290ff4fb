! A loop that maps a constant and a result in each step.
program advice
  implicit none
  integer, parameter :: n = 32768
  real(8), allocatable :: table(:), field(:)
  integer :: i, step

  allocate(table(n), field(n))
  table = 1
  field = 2
  do step = 1, 20
    !$omp target map(tofrom: table, field)
    do i = 1, n
      field(i) = field(i) + table(i) * i
    end do
    !$omp end target
  end do
  print *, sum(field)
  deallocate(table, field)
end program
