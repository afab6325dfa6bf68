/* Answers the ioctls of /dev/dri. */
#include "mock.h"
#include <drm/amdgpu_drm.h>
#include <drm/drm.h>
#include <string.h>

#define NR(name) _IOC_NR(DRM_IOCTL_##name)
#define MIN(a, b) ((a) < (b) ? (a) : (b))

static struct drm_amdgpu_info_device device_info(const struct gpu *gpu) {
    struct drm_amdgpu_info_device info = {
        .device_id = gpu->device_id,
        .pci_rev = gpu->revision,
        .family = gpu->family,
        .external_rev = gpu->external_rev,
        .ids_flags = gpu->ids_flags,
        .num_shader_engines = gpu->engines,
        .num_shader_arrays_per_engine = gpu->arrays,
        .num_cu_per_sh = gpu->units,
        .cu_active_number = gpu->engines * gpu->arrays * gpu->units,
        .gpu_counter_freq = 100000,
        .max_engine_clock = 2200000,
        .max_memory_clock = 1000000,
        .num_rb_pipes = 4 * gpu->engines,
        .enabled_rb_pipes_mask = (1ULL << 4 * gpu->engines) - 1,
        .num_hw_gfx_contexts = 8,
        .virtual_address_offset = 0x200000,
        .virtual_address_max = 1ULL << 47,
        .virtual_address_alignment = 4096,
        .high_va_offset = 0xffff800000000000ULL,
        .high_va_max = 0xffffffffffe00000ULL,
        .pte_fragment_size = 2 << 20,
        .gart_page_size = 4096,
        .vram_type = gpu->vram_type,
        .vram_bit_width = 128,
        .wave_front_size = gpu->gfx_major >= 10 ? 32 : 64,
        .num_shader_visible_vgprs = 1024,
        .num_tcc_blocks = 4,
        .gs_vgt_table_depth = 32,
        .gs_prim_buffer_depth = 1792,
        .max_gs_waves_per_vgt = 32,
    };
    for (unsigned engine = 0; engine < gpu->engines; engine++)
        for (unsigned array = 0; array < gpu->arrays; array++)
            info.cu_bitmap[engine % 4][array + engine / 4 * 2] = (1ULL << gpu->units) - 1;
    return info;
}

static struct drm_amdgpu_heap_info heap(uint64_t size) {
    return (struct drm_amdgpu_heap_info){size, size, 0, size / 4 * 3};
}

static int answer_info(const struct gpu *gpu, struct drm_amdgpu_info *args) {
    union {
        struct drm_amdgpu_info_device device;
        struct drm_amdgpu_memory_info memory;
        struct drm_amdgpu_info_vram_gtt sizes;
        struct drm_amdgpu_info_hw_ip block;
        struct drm_amdgpu_info_firmware firmware;
        uint32_t u32;
        uint64_t u64;
    } result;
    memset(&result, 0, sizeof result);
    int has_block = args->query_hw_ip.type <= AMDGPU_HW_IP_DMA;

    switch (args->query) {
    case AMDGPU_INFO_ACCEL_WORKING: result.u32 = 1; break;
    case AMDGPU_INFO_DEV_INFO: result.device = device_info(gpu); break;
    case AMDGPU_INFO_MEMORY:
        result.memory.vram = result.memory.cpu_accessible_vram = heap(gpu->vram);
        result.memory.gtt = heap(gpu->gtt);
        break;
    case AMDGPU_INFO_VRAM_GTT:
        result.sizes = (struct drm_amdgpu_info_vram_gtt){gpu->vram, gpu->vram, gpu->gtt};
        break;
    case AMDGPU_INFO_HW_IP_COUNT: result.u32 = has_block; break;
    case AMDGPU_INFO_HW_IP_INFO:
        if (has_block)
            result.block = (struct drm_amdgpu_info_hw_ip){
                .hw_ip_version_major = gpu->gfx_major,
                .hw_ip_version_minor = gpu->gfx_minor,
                .ib_start_alignment = 32,
                .ib_size_alignment = 32,
                .available_rings = 1,
            };
        break;
    case AMDGPU_INFO_FW_VERSION: result.firmware = (struct drm_amdgpu_info_firmware){2000, 50}; break;
    case AMDGPU_INFO_READ_MMR_REG: result.u32 = 0x444; break; /* GB_ADDR_CONFIG */
    case AMDGPU_INFO_SENSOR: result.u32 = 1000; break;
    case AMDGPU_INFO_VRAM_USAGE:
    case AMDGPU_INFO_VIS_VRAM_USAGE:
    case AMDGPU_INFO_GTT_USAGE: result.u64 = 1 << 24; break;
    case AMDGPU_INFO_GDS_CONFIG:
    case AMDGPU_INFO_TIMESTAMP: break;
    default: return unanswered("AMDGPU_INFO query", args->query);
    }
    memset((void *)args->return_pointer, 0, args->return_size);
    memcpy((void *)args->return_pointer, &result, MIN(args->return_size, sizeof result));
    return 0;
}

static void put_text(char *buffer, __kernel_size_t *size, const char *text) {
    if (buffer)
        memcpy(buffer, text, MIN(strlen(text), *size));
    *size = strlen(text);
}

static int answer_version(struct drm_version *args) {
    args->version_major = 3;
    args->version_minor = 57;
    args->version_patchlevel = 0;
    put_text(args->name, &args->name_len, "amdgpu");
    put_text(args->date, &args->date_len, "20150101");
    put_text(args->desc, &args->desc_len, "AMD GPU");
    return 0;
}

int drm_ioctl(const struct gpu *gpu, unsigned long request, void *args) {
    switch (_IOC_NR(request)) {
    case NR(VERSION): return answer_version(args);
    case NR(AMDGPU_INFO): return answer_info(gpu, args);
    case NR(GET_CLIENT): ((struct drm_client *)args)->auth = 1; return 0;
    case NR(GET_CAP): ((struct drm_get_cap *)args)->value = 1; return 0;
    case NR(SYNCOBJ_CREATE): ((struct drm_syncobj_create *)args)->handle = next_handle(); return 0;
    case NR(AMDGPU_GEM_CREATE):
        ((union drm_amdgpu_gem_create *)args)->out.handle = next_handle();
        return 0;
    case NR(AMDGPU_GEM_MMAP): ((union drm_amdgpu_gem_mmap *)args)->out.addr_ptr = 4096; return 0;
    case NR(AMDGPU_CTX): ((union drm_amdgpu_ctx *)args)->out.alloc.ctx_id = next_handle(); return 0;
    case NR(SYNCOBJ_DESTROY):
    case NR(SYNCOBJ_WAIT):
    case NR(GEM_CLOSE):
    case NR(AMDGPU_GEM_VA): return 0;
    }
    return unanswered("DRM ioctl", _IOC_NR(request));
}
