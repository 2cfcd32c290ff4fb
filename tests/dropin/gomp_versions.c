/* A libgomp that only loads a plugin (-DLIBGOMP), a plugin of the interface version in VERSION (-DPLUGIN), and a
 * program that prints how many of the plugin's functions libgomp did not get as they are. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int hooked_functions(const char *plugin);

#if defined PLUGIN
unsigned GOMP_OFFLOAD_version(void) {
    return (unsigned)atoi(getenv("VERSION"));
}
void *GOMP_OFFLOAD_init_device(void *driver) {
    return dlsym(driver, "cuInit");
}
void GOMP_OFFLOAD_alloc(void) {}
void GOMP_OFFLOAD_run(void) {}
#elif defined LIBGOMP
void GOMP_PLUGIN_fatal(void) {}
int hooked_functions(const char *plugin) {
    const char *names[] = {"GOMP_OFFLOAD_version", "GOMP_OFFLOAD_init_device", "GOMP_OFFLOAD_alloc",
                           "GOMP_OFFLOAD_run"};
    int count = 0;
    for (int i = 0; i < 4; i++) {
        Dl_info place;
        count += !dladdr(dlsym(dlopen(plugin, RTLD_LAZY), names[i]), &place) || strcmp(place.dli_fname, plugin) != 0;
    }
    return count;
}
#else
int main(int argc, char **argv) {
    printf("hooked %d\n", hooked_functions(argv[argc - 1]));
}
#endif
