// results[batch][rows] = inputs[batch] . weights[rows], over blocks of 32 small integers.
// multiply.comp is the same for Vulkan. The runner puts the GPUCAPS_HAS_ macros before this text,
// and defines LANES and one of PATH_PORTABLE, PATH_DOT, PATH_FP16, PATH_SUBGROUPS or LIST_PATHS.

#if defined(__AMDGCN__) && GPUCAPS_HAS_SDOT4
#define HARDWARE_DOT4(a, b, sum) sum = __builtin_amdgcn_sdot4(a, b, sum, false)
#elif defined(__AMDGCN__) && GPUCAPS_HAS_SUDOT4
#define HARDWARE_DOT4(a, b, sum) sum = __builtin_amdgcn_sudot4(true, a, true, b, sum, false)
#elif NVIDIA_COMPUTE_CAPABILITY >= 61
#define HARDWARE_DOT4(a, b, sum) __asm__("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b))
#elif defined(__opencl_c_integer_dot_product_input_4x8bit_packed)
#define HARDWARE_DOT4(a, b, sum) sum += dot_4x8packed_ss_int(a, b)
#endif

#ifdef LIST_PATHS
// The names of these empty kernels tell the runner what the device claims.
kernel void path_portable(void) {}
#ifdef HARDWARE_DOT4
kernel void path_dot(void) {}
#endif
#ifdef cl_khr_fp16
kernel void path_fp16(void) {}
#endif
#if defined(cl_intel_subgroups) || \
    (__OPENCL_C_VERSION__ >= 200 && (defined(cl_khr_subgroups) || defined(__opencl_c_subgroups)))
kernel void path_subgroups(void) {}
#endif
#else

#ifdef PATH_FP16
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#endif
#if defined(PATH_SUBGROUPS) && defined(cl_khr_subgroups)
#pragma OPENCL EXTENSION cl_khr_subgroups : enable
#endif

enum Format { DOT_I8, Q4_0, Q8_0 };

#define EACH_WORD(step, a, b, sum) \
    step(a.s0, b.s0, sum); step(a.s1, b.s1, sum); step(a.s2, b.s2, sum); step(a.s3, b.s3, sum); \
    step(a.s4, b.s4, sum); step(a.s5, b.s5, sum); step(a.s6, b.s6, sum); step(a.s7, b.s7, sum)

#define BYTE(word, n) ((int)(word << (24 - 8 * n)) >> 24)
#define PORTABLE_DOT4(a, b, sum) \
    sum += BYTE(a, 0) * BYTE(b, 0) + BYTE(a, 1) * BYTE(b, 1) + \
           BYTE(a, 2) * BYTE(b, 2) + BYTE(a, 3) * BYTE(b, 3)

// A block's sum would overflow fp16, so one side is scaled down by 128.
#define HALF_DOT4(a, b, sum) \
    sum += convert_half4(as_char4(a)) * (half)(1.0f / 128) * convert_half4(as_char4(b))

static float block_dot(uint8 a, uint8 b) {
#if defined(PATH_FP16)
    half4 sum = (half4)((half)0);
    EACH_WORD(HALF_DOT4, a, b, sum);
    return dot(convert_float4(sum), (float4)(128.0f));
#else
    int sum = 0;
#ifdef PATH_DOT
    EACH_WORD(HARDWARE_DOT4, a, b, sum);
#else
    EACH_WORD(PORTABLE_DOT4, a, b, sum);
#endif
    return sum;
#endif
}

// A q4_0 block holds its first 16 values in the low nibbles, each with 8 added.
static uint8 weight_block(enum Format format, global const uint4 *weights, uint block) {
    if (format != Q4_0) return (uint8)(weights[2 * block], weights[2 * block + 1]);
    uint8 nibbles = (uint8)(weights[block], weights[block] >> 4) & 0x0f0f0f0fu;
    return ((nibbles | 0x80808080u) - 0x08080808u) ^ 0x80808080u;
}

static float scale(enum Format format, global const half *scales, uint block) {
    return format == DOT_I8 ? 1.0f : vload_half(block, scales);
}

// The sum over the work-group. Only lane 0 has it.
static float4 group_sum(float4 sums, local float4 *partial) {
    uint lane = get_local_id(0);
#ifdef PATH_SUBGROUPS
    sums = (float4)(sub_group_reduce_add(sums.x), sub_group_reduce_add(sums.y),
                    sub_group_reduce_add(sums.z), sub_group_reduce_add(sums.w));
    if (get_sub_group_local_id() == 0) partial[get_sub_group_id()] = sums;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (lane == 0)
        for (uint other = 1; other < get_num_sub_groups(); other++) partial[0] += partial[other];
#else
    partial[lane] = sums;
    for (uint step = LANES / 2; step > 0; step /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane < step) partial[lane] += partial[lane + step];
    }
#endif
    return lane == 0 ? partial[0] : sums;
}

#define PARAMETERS \
    global const uint4 *weights, global const half *weight_scales, global const uint8 *inputs, \
        global const half *input_scales, global float *results, uint rows, uint blocks, uint batch
#define ARGUMENTS weights, weight_scales, inputs, input_scales, results, rows, blocks, batch

// One work-group multiplies one row of weights by four inputs.
static void multiply(enum Format format, local float4 *partial, PARAMETERS) {
    uint row = get_group_id(0), first = 4 * get_group_id(1), lane = get_local_id(0);
    bool has_work = row < rows && first < batch;
    float sums[4] = {0, 0, 0, 0};
    for (uint block = lane; has_work && block < blocks; block += LANES) {
        uint8 weight = weight_block(format, weights, row * blocks + block);
        float weight_scale = scale(format, weight_scales, row * blocks + block);
        for (uint i = 0; i < 4; i++) {
            uint at = min(first + i, batch - 1) * blocks + block;
            sums[i] += block_dot(weight, inputs[at]) * weight_scale * scale(format, input_scales, at);
        }
    }
    vstore4(group_sum(vload4(0, sums), partial), 0, sums);
    if (has_work && lane == 0)
        for (uint i = 0; i < 4 && first + i < batch; i++) results[(first + i) * rows + row] = sums[i];
}

#define KERNEL(name, format) \
    kernel __attribute__((reqd_work_group_size(LANES, 1, 1))) void name(PARAMETERS) { \
        local float4 partial[LANES]; \
        multiply(format, partial, ARGUMENTS); \
    }

KERNEL(dot_i8, DOT_I8)
KERNEL(q4_0, Q4_0)
KERNEL(q8_0, Q8_0)
#endif
