/* Pointers from the runtime on AMD's GPUs, under HSA or its test driver. Only with ompmem. */
#include "unaware.h"
#include <hsa/hsa_ext_amd.h>

#define HSA(function) ((__typeof__(&function))dlsym(dlopen("libhsa-runtime64.so.1", RTLD_LAZY), #function))

enum { BYTES = 20000 };

static uint64_t owner(void *pointer) {
    hsa_amd_pointer_info_t info = {.size = sizeof info};
    CHECK(!HSA(hsa_amd_pointer_info)(pointer, &info, NULL, NULL, NULL) && info.type == HSA_EXT_POINTER_TYPE_HSA);
    return info.agentOwner.handle;
}

/* Our blocks are on the GPU that has the device's mapped arrays, which end where they end. */
static void owners(void) {
    static byte array[BYTES];
    byte *mapped[2];
    for (int device = 0; device < 2; device++) {
#pragma omp target enter data map(to : array) device(device)
        mapped[device] = on_device(array, device);
        CHECK(owner(omp_target_alloc(BYTES, device)) == owner(mapped[device]));
        CHECK(omp_target_memset(mapped[device], 1 + device, BYTES, device));
        CHECK(!omp_target_memset(mapped[device], 9, BYTES + 64, device));
    }
    CHECK(owner(mapped[0]) != owner(mapped[1]));
    CHECK(!omp_target_memset(mapped[1], 9, 1, HOST));
    CHECK(!omp_target_memcpy(mapped[0], mapped[1], BYTES - 1, 1, 0, 0, 1));
#pragma omp target update from(array) device(0)
    CHECK(array[0] == 1 && array[1] == 2 && array[BYTES - 1] == 2);
}

static void as_host_memory(byte *host) {
    byte *block = omp_target_alloc(BYTES, 0);
    CHECK(host && omp_target_memset(host, 2, BYTES, HOST) && !omp_target_memcpy(block, host, BYTES, 0, 0, 0, HOST));
    CHECK(HOLDS(block, 2, BYTES, 0) && omp_target_memset(block, 3, BYTES, 0));
    CHECK(!omp_target_memcpy(host, block, BYTES, 0, 0, HOST, 0) && host[0] == 3 && host[BYTES - 1] == 3);
}

/* LLVM's own allocators. */
static void host_memory(void) {
    typedef void *Allocate(size_t, int), *Lock(void *, size_t, int);
    as_host_memory(((Allocate *)of_the_runtime("llvm_omp_target_alloc_host"))(BYTES, 0));
    as_host_memory(((Allocate *)of_the_runtime("llvm_omp_target_alloc_shared"))(BYTES, 0));
    byte *locked = malloc(BYTES), *alias = ((Lock *)of_the_runtime("llvm_omp_target_lock_mem"))(locked, BYTES, 0);
    as_host_memory(locked);
    CHECK(omp_target_memset(alias, 4, BYTES, 0) && locked[0] == 4 && locked[BYTES - 1] == 4);
}

int main(int argc, char **argv) {
    SCENARIO(owners);
    SCENARIO(host_memory);
    return 2;
}
