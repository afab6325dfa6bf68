/* Sends the driver's paths into the machine's folder, and makes its plain files act as devices. */
#define _GNU_SOURCE
#include "mock.h"
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))
#define MAPPED(path) mapped(path, (char *)__builtin_alloca(2 * PATH_MAX))

/* A node is a DRM minor, or one of these. */
enum { NO_NODE = -1, KFD_NODE = 1000 };
enum { DRM_MAJOR = 226, KFD_MAJOR = 238, FIRST_RENDER_MINOR = 128 };

static const char *const PREFIXES[] = {
    "/dev/kfd",
    "/dev/dri",
    "/proc/modules",
    "/sys/bus/pci/devices",
    "/sys/bus/pci/drivers/amdgpu",
    "/sys/class/drm",
    "/sys/class/kfd",
    "/sys/dev/char/226:",
    "/sys/devices/pci0000:00/mock",
    "/sys/devices/virtual/kfd",
    "/sys/module/amdgpu",
    NULL,
};

struct gpu gpus[MAX_GPUS];
int gpu_count;
static char root[PATH_MAX];
static size_t root_length;

static int read_gpu(FILE *file, struct gpu *g) {
    return fscanf(file, "%u %u %u %u %u %u %u %u %u %u %u %u %u %u %llu %llu", &g->minor,
                  &g->gpu_id, &g->device_id, &g->revision, &g->family, &g->external_rev,
                  &g->ids_flags, &g->gfx_major, &g->gfx_minor, &g->engines, &g->arrays, &g->units,
                  &g->vram_type, &g->open_error, &g->vram, &g->gtt) == 16;
}

__attribute__((constructor)) static void read_machine(void) {
    const char *named = getenv("MOCKGPU_ROOT");
    char path[PATH_MAX + 16];
    if (!named || !REAL(realpath)(named, root))
        return;
    snprintf(path, sizeof path, "%s/gpus.txt", root);
    FILE *file = REAL(fopen)(path, "r");
    if (!file)
        return;
    while (gpu_count < MAX_GPUS && read_gpu(file, &gpus[gpu_count]))
        gpu_count++;
    fclose(file);
    root_length = strlen(root);
}

int unanswered(const char *what, unsigned long number) {
    if (getenv("MOCKGPU_DEBUG"))
        fprintf(stderr, "mockgpu: %s 0x%lx unanswered\n", what, number);
    errno = EINVAL;
    return -1;
}

unsigned next_handle(void) {
    static unsigned last;
    return __atomic_add_fetch(&last, 1, __ATOMIC_RELAXED);
}

static const char *mapped(const char *path, char *buffer) {
    for (const char *const *prefix = PREFIXES; path && root_length && *prefix; prefix++)
        if (!strncmp(path, *prefix, strlen(*prefix))) {
            snprintf(buffer, 2 * PATH_MAX, "%s%s", root, path);
            return buffer;
        }
    return path;
}

static int node_of_path(const char *path) {
    int minor;
    if (!path || !root_length || strncmp(path, root, root_length))
        return NO_NODE;
    path += root_length;
    if (!strcmp(path, "/dev/kfd"))
        return KFD_NODE;
    if (sscanf(path, "/dev/dri/renderD%d", &minor) == 1 ||
        sscanf(path, "/dev/dri/card%d", &minor) == 1)
        return minor;
    return NO_NODE;
}

/* By name, so that dup() needs no tracking. */
static int node_of_fd(int fd) {
    char link[40], path[PATH_MAX];
    if (fd < 0 || !root_length)
        return NO_NODE;
    int saved_errno = errno;
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    long length = syscall(SYS_readlinkat, AT_FDCWD, link, path, sizeof path - 1);
    errno = saved_errno;
    if (length < 0)
        return NO_NODE;
    path[length] = 0;
    return node_of_path(path);
}

static const struct gpu *gpu_of_node(int node) {
    for (int i = 0; node != NO_NODE && i < gpu_count; i++)
        if (gpus[i].minor == node || gpus[i].minor == node + FIRST_RENDER_MINOR)
            return &gpus[i];
    return NULL;
}

static int open_mapped(const char *path, int flags, mode_t mode) {
    path = MAPPED(path);
    const struct gpu *gpu = gpu_of_node(node_of_path(path));
    while (gpu && gpu->open_error == ETIMEDOUT)
        pause();
    if (gpu && gpu->open_error) {
        errno = gpu->open_error;
        return -1;
    }
    return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

int open(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = va_arg(rest, int);
    va_end(rest);
    return open_mapped(path, flags, mode);
}

int open64(const char *path, int flags, ...) __attribute__((alias("open")));
int __open_2(const char *path, int flags) { return open_mapped(path, flags, 0); }
int __open64_2(const char *path, int flags) { return open_mapped(path, flags, 0); }
FILE *fopen(const char *path, const char *mode) { return REAL(fopen)(MAPPED(path), mode); }
FILE *fopen64(const char *path, const char *mode) { return REAL(fopen64)(MAPPED(path), mode); }
DIR *opendir(const char *path) { return REAL(opendir)(MAPPED(path)); }
int access(const char *path, int mode) { return REAL(access)(MAPPED(path), mode); }

ssize_t readlink(const char *path, char *buffer, size_t size) {
    return syscall(SYS_readlinkat, AT_FDCWD, MAPPED(path), buffer, size);
}

char *realpath(const char *path, char *buffer) {
    char *(*real)(const char *, char *) = dlvsym(RTLD_NEXT, "realpath", "GLIBC_2.3");
    const char *inside = MAPPED(path);
    char *result = real(inside, buffer);
    if (result && inside != path && !strncmp(result, root, root_length))
        memmove(result, result + root_length, strlen(result + root_length) + 1);
    return result;
}

char *__realpath_chk(const char *path, char *buffer, size_t size) { return realpath(path, buffer); }

static int as_device(int result, struct stat *status, int node) {
    if (!result && node != NO_NODE) {
        status->st_mode = S_IFCHR | 0666;
        status->st_rdev = node == KFD_NODE ? makedev(KFD_MAJOR, 0) : makedev(DRM_MAJOR, node);
    }
    return result;
}

static int stat_path(const char *path, void *status, int flags) {
    path = MAPPED(path);
    int result = syscall(SYS_newfstatat, AT_FDCWD, path, status, flags);
    return as_device(result, status, node_of_path(path));
}

static int stat_fd(int fd, void *status) {
    return as_device(syscall(SYS_fstat, fd, status), status, node_of_fd(fd));
}

int stat(const char *path, struct stat *s) { return stat_path(path, s, 0); }
int stat64(const char *path, struct stat64 *s) { return stat_path(path, s, 0); }
int lstat(const char *path, struct stat *s) { return stat_path(path, s, AT_SYMLINK_NOFOLLOW); }
int lstat64(const char *path, struct stat64 *s) { return stat_path(path, s, AT_SYMLINK_NOFOLLOW); }
int fstat(int fd, struct stat *s) { return stat_fd(fd, s); }
int fstat64(int fd, struct stat64 *s) { return stat_fd(fd, s); }
/* Libraries built against glibc before 2.33 call these. */
int __xstat(int version, const char *path, void *s) { return stat_path(path, s, 0); }
int __xstat64(int version, const char *path, void *s) { return stat_path(path, s, 0); }
int __fxstat(int version, int fd, void *s) { return stat_fd(fd, s); }
int __fxstat64(int version, int fd, void *s) { return stat_fd(fd, s); }

/* Device memory is anonymous memory. */
void *mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset) {
    if (!(flags & MAP_ANONYMOUS) && node_of_fd(fd) != NO_NODE) {
        flags = (flags & MAP_FIXED) | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        fd = -1;
        offset = 0;
    }
    return (void *)syscall(SYS_mmap, address, size, protection, flags, fd, offset);
}

void *mmap64(void *, size_t, int, int, int, off64_t) __attribute__((alias("mmap")));

int ioctl(int fd, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    int node = _IOC_TYPE(request) == 'K' || _IOC_TYPE(request) == 'd' ? node_of_fd(fd) : NO_NODE;
    if (node == KFD_NODE)
        return kfd_ioctl(request, argument);
    if (gpu_of_node(node))
        return drm_ioctl(gpu_of_node(node), request, argument);
    return syscall(SYS_ioctl, fd, request, argument);
}
