! A loop counts from 0, as in C, over an array that starts at 1.
module kernels
  use iso_c_binding
  implicit none
contains
  subroutine count_up(numbers, first)
    type(c_ptr) :: numbers
    integer, value :: first
    !$omp target is_device_ptr(numbers) ! region
    block
      real(8), pointer :: x(:)
      integer :: i
      call c_f_pointer(numbers, x, [1000])
      do i = first, first + 999
        x(i) = i + 0.5d0
      end do
    end block
    !$omp end target
  end subroutine
end module

program index_zero
  use omp_lib
  use kernels
  implicit none
  type(c_ptr) :: numbers
  numbers = omp_target_alloc(8000_c_size_t, omp_get_default_device()) ! allocated
#ifdef MENDED
  call count_up(numbers, 1)
#else
  call count_up(numbers, 0)
#endif
  call omp_target_free(numbers, omp_get_default_device()) ! freed, found
  print '(a)', 'done'
end program
