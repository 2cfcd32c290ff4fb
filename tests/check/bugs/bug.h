/* Each program here has one bug, which -DMENDED takes out. Comments at the ends of lines name the sites of its finding.
 */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef MENDED
#define BUG(wrong, right) right
#else
#define BUG(wrong, right) wrong
#endif

enum { N = 1000 };
#define HOST omp_get_initial_device()
#define DEVICE omp_get_default_device()
