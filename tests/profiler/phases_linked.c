/* Valid as C and as C++. It makes one fill in a pause, two in the phase "solve" and one after that. */
#include <ompmem.h>

int main(void) {
    int failed = omp_control_tool(omp_control_tool_pause, 0, NULL) != omp_control_tool_success;
    void *block = omp_target_alloc(64, 0);
    omp_target_memset(block, 0, 64, 0);
    failed |= ompx_control_tool(omp_control_tool_start) | ompx_set_phase("solve");
    omp_target_memset(block, 0, 64, 0);
    omp_target_memset(block, 0, 64, 0);
    failed |= ompx_set_phase(NULL);
    omp_target_memset(block, 0, 64, 0);
    omp_target_free(block, 0);
    return failed;
}
