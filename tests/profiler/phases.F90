! The same as phases_linked.c.
#include "ompmem.F90"

program phases
  use, intrinsic :: iso_c_binding
  use omp_lib
  use ompmem
  implicit none
  character(20) :: name = "solve"
  type(c_ptr) :: block

  if (omp_control_tool(omp_control_tool_pause, 0) /= omp_control_tool_success) error stop 1
  block = omp_target_alloc(64_c_size_t, 0)
  call fill()
  if (omp_control_tool(omp_control_tool_start, 0) /= omp_control_tool_success) error stop 2
  call ompx_set_phase(name)
  call fill()
  call fill()
  call ompx_set_phase("")
  call fill()
  call omp_target_free(block, 0)
contains
  subroutine fill()
    if (.not. c_associated(omp_target_memset(block, 0, 64_c_size_t, 0))) error stop 3
  end subroutine
end program
