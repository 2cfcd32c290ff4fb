/* Prints the version in HEADER, and then the library's. Valid as C and as C++. */
#include HEADER

#if OMPMEM_VERSION_MAJOR + OMPMEM_VERSION_MINOR + OMPMEM_VERSION_PATCH == 0
#error "the header alone does not give the preprocessor a version"
#endif

#include <ompmem.h>
#include <stdio.h>

int main(void) {
    int major = -1, minor = -1, patch = -1;
    ompmem_get_version(&major, NULL, &patch);
    ompmem_get_version(NULL, &minor, NULL);
    printf("%d.%d.%d\n", OMPMEM_VERSION_MAJOR, OMPMEM_VERSION_MINOR, OMPMEM_VERSION_PATCH);
    printf("%d.%d.%d\n", major, minor, patch);
    return 0;
}
