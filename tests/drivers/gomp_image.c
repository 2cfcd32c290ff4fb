/* Linked into every program that GCC builds for a test driver, in place of what its offload compiler would add: an
 * image with a kernel for each region, without which libgomp runs regions on the host. The image has no code, and each
 * kernel is named by the address of the host's copy of its region: see gpu_regions.h. The layouts are GCC 12's. */
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>

extern void *const __offload_func_table[], *const __offload_funcs_end[];
/* The regions, and no variables. */
static const void *const host_table[] = {__offload_func_table, __offload_funcs_end, NULL, NULL};

void GOMP_offload_register_ver(unsigned version, const void *host_table, int type, const void *image);
void GOMP_offload_unregister_ver(unsigned version, const void *host_table, int type, const void *image);

#ifdef ON_HSA
enum { VERSION = 1 << 16 | 2, TYPE = 8, GFX908 = 0x30 };

typedef struct {
    char *name;
    int dimensions[3], scalar_registers, vector_registers;
} Kernel;

static struct {
    Elf64_Ehdr header;
    char target[32];
} code = {{.e_ident = ELFMAG, .e_flags = GFX908}, "amdhsa--gfx908"};

static struct {
    size_t size;
    void *start;
} piece = {sizeof code, &code};

static struct {
    void *piece;
    unsigned kernel_count;
    Kernel *kernels;
    unsigned variable_count;
} image = {.piece = &piece};
#else
enum { VERSION = 1 << 16 | 1, TYPE = 5 };

typedef struct {
    char *name;
    unsigned short dimensions[3];
} Kernel;

static const char code[] = ".version 6.0\n.target sm_86\n.address_size 64\n";

typedef struct {
    const char *start;
    size_t size;
} Piece;

static Piece piece = {code, sizeof code};

static struct {
    Piece *pieces;
    unsigned piece_count;
    char **variables;
    unsigned variable_count;
    Kernel *kernels;
    unsigned kernel_count;
} image = {.pieces = &piece, .piece_count = 1};

/* TEST_GPU_IMAGE may name a file with the objects of a real image, each ending with a zero. They are linked, not run.
 */
static void read_pieces(void) {
    FILE *file = getenv("TEST_GPU_IMAGE") ? fopen(getenv("TEST_GPU_IMAGE"), "r") : NULL;
    if (!file)
        return;
    image.pieces = NULL, image.piece_count = 0;
    for (ssize_t size;;) {
        char *text = NULL;
        if ((size = getdelim(&text, &(size_t){0}, 0, file)) < 0)
            break;
        image.pieces = reallocarray(image.pieces, image.piece_count + 1, sizeof(Piece));
        image.pieces[image.piece_count++] = (Piece){text, size};
    }
    fclose(file);
}
#endif

__attribute__((constructor)) static void add_image(void) {
    image.kernel_count = __offload_funcs_end - __offload_func_table;
    if (!image.kernel_count)
        return;
    image.kernels = calloc(image.kernel_count + 2, sizeof(Kernel));
    for (unsigned i = 0; i < image.kernel_count; i++)
        snprintf(image.kernels[i].name = malloc(32), 32, "region_at_%p", __offload_func_table[i]);
#ifdef ON_HSA
    image.kernels[image.kernel_count++].name = "_init_array";
    image.kernels[image.kernel_count++].name = "_fini_array";
#else
    read_pieces();
#endif
    GOMP_offload_register_ver(VERSION, host_table, TYPE, &image);
}

__attribute__((destructor)) static void remove_image(void) {
    if (image.kernel_count)
        GOMP_offload_unregister_ver(VERSION, host_table, TYPE, &image);
}
