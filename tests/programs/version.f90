! Prints the version in the module, and then the library's.
program version
  use ompmem
  implicit none
  integer :: major = -1, minor = -1, patch = -1
  call ompmem_get_version(major, patch=patch)
  call ompmem_get_version(minor=minor)
  print '(i0, ".", i0, ".", i0)', OMPMEM_VERSION_MAJOR, OMPMEM_VERSION_MINOR, OMPMEM_VERSION_PATCH
  print '(i0, ".", i0, ".", i0)', major, minor, patch
end program
