/* An LD_PRELOAD mock of the amdgpu and KFD kernel interfaces. The real libdrm, ROCr, HIP and RADV
 * run unmodified on top of it. No kernel executes, so results are meaningless.
 *
 * MOCKGPU_ROOT names a machine made by machine.py. MOCKGPU_DEBUG logs unanswered ioctls. */
#pragma once
#include <stdint.h>

#define INTERNAL __attribute__((visibility("hidden")))

enum { MAX_GPUS = 64 };

/* One line of the machine's gpus.txt. */
struct gpu {
    unsigned minor, gpu_id, device_id, revision, family, external_rev, ids_flags;
    unsigned gfx_major, gfx_minor, engines, arrays, units, vram_type;
    unsigned open_error; /* EPERM: a cgroup. EACCES: not in the render group. ETIMEDOUT: hangs. */
    unsigned long long vram, gtt;
};

INTERNAL extern struct gpu gpus[MAX_GPUS];
INTERNAL extern int gpu_count;

INTERNAL int kfd_ioctl(unsigned long request, void *argument);
INTERNAL int drm_ioctl(const struct gpu *gpu, unsigned long request, void *argument);
INTERNAL int unanswered(const char *what, unsigned long number);
INTERNAL unsigned next_handle(void);
