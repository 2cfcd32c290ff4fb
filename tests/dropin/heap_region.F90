! An image with libgfortran in it. Each thread's automatic array is the program's own allocation.
program heap_region
    implicit none
    integer :: i, total
    total = 0
#ifdef _OPENACC
    !$acc parallel loop reduction(+:total)
#else
    !$omp target teams distribute parallel do reduction(+:total)
#endif
    do i = 1, 1000
        total = total + sum_up_to(mod(i, 10))
    end do
    if (total /= 16500) error stop
contains
    integer function sum_up_to(n)
#ifdef _OPENACC
        !$acc routine seq
#else
        !$omp declare target
#endif
        integer, intent(in) :: n
        integer :: values(n), k
        values = [(k, k = 1, n)]
        sum_up_to = sum(values)
    end function
end program
