#version 450
// results[batch][rows] = inputs[batch] . weights[rows], over blocks of 32 small integers.
// multiply.cl is the same for OpenCL. tools/generate_shaders.py makes the .spv files from this
// text: it defines LANES and one of PATH_PORTABLE, PATH_DOT, PATH_FP16 or PATH_SUBGROUPS.

#if defined(PATH_DOT)
#extension GL_EXT_spirv_intrinsics : require
// OpSDot, under the capabilities DotProductInput4x8BitPacked and DotProduct.
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019], id = 4450)
int packed_dot(int a, int b, spirv_literal int format);
#elif defined(PATH_FP16)
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#elif defined(PATH_SUBGROUPS)
#extension GL_KHR_shader_subgroup_arithmetic : require
#endif

const uint DOT_I8 = 0, Q4_0 = 1, Q8_0 = 2;
layout(constant_id = 0) const uint FORMAT = DOT_I8;

layout(local_size_x = LANES) in;
layout(binding = 0) readonly buffer Weights { uvec4 weights[]; };
layout(binding = 1) readonly buffer WeightScales { uint weight_scales[]; };
layout(binding = 2) readonly buffer Inputs { uvec4 inputs[]; };
layout(binding = 3) readonly buffer InputScales { uint input_scales[]; };
layout(binding = 4) writeonly buffer Results { float results[]; };
layout(push_constant) uniform Size { uint rows, blocks, batch; };

shared vec4 partial[LANES];

struct Block { uvec4 low, high; };

ivec4 bytes(uint word) { return ivec4(uvec4(word) << uvec4(24, 16, 8, 0)) >> 24; }

#if defined(PATH_FP16)
// A block's sum would overflow fp16, so one side is scaled down by 128.
f16vec4 dot4(uint a, uint b) { return f16vec4(bytes(a)) * float16_t(1.0 / 128) * f16vec4(bytes(b)); }
float total(f16vec4 sum) { return dot(vec4(sum), vec4(128)); }
#else
int dot4(uint a, uint b) {
#ifdef PATH_DOT
    return packed_dot(int(a), int(b), 0);
#else
    ivec4 products = bytes(a) * bytes(b);
    return products.x + products.y + products.z + products.w;
#endif
}
float total(int sum) { return float(sum); }
#endif

#define DOT16(a, b) (dot4(a.x, b.x) + dot4(a.y, b.y) + dot4(a.z, b.z) + dot4(a.w, b.w))
#define SCALE(scales, block) (FORMAT == DOT_I8 ? 1.0 : unpackHalf2x16(scales[block / 2] >> (block % 2 * 16)).x)

uvec4 signed_nibbles(uvec4 words) {
    return (((words & 0x0f0f0f0fu) | 0x80808080u) - 0x08080808u) ^ 0x80808080u;
}

// A q4_0 block holds its first 16 values in the low nibbles, each with 8 added.
Block weight_block(uint block) {
    if (FORMAT != Q4_0) return Block(weights[2 * block], weights[2 * block + 1]);
    return Block(signed_nibbles(weights[block]), signed_nibbles(weights[block] >> 4));
}

float times_input(Block weight, uint input_index, uint block) {
    uint at = min(input_index, batch - 1) * blocks + block;
    uvec4 low = inputs[2 * at], high = inputs[2 * at + 1];
    return total(DOT16(weight.low, low) + DOT16(weight.high, high)) * SCALE(input_scales, at);
}

// The sum over the work-group. Only lane 0 has it.
vec4 group_sum(vec4 sums) {
    uint lane = gl_LocalInvocationID.x;
#ifdef PATH_SUBGROUPS
    sums = subgroupAdd(sums);
    if (subgroupElect()) partial[gl_SubgroupID] = sums;
    barrier();
    if (lane == 0)
        for (uint other = 1; other < gl_NumSubgroups; other++) partial[0] += partial[other];
#else
    partial[lane] = sums;
    for (uint step = LANES / 2; step > 0; step /= 2) {
        barrier();
        if (lane < step) partial[lane] += partial[lane + step];
    }
#endif
    return lane == 0 ? partial[0] : sums;
}

// One work-group multiplies one row of weights by four inputs.
void main() {
    uint row = gl_WorkGroupID.x, first = 4 * gl_WorkGroupID.y, lane = gl_LocalInvocationID.x;
    bool has_work = row < rows && first < batch;
    vec4 sums = vec4(0);
    for (uint block = lane; has_work && block < blocks; block += LANES) {
        uint at = row * blocks + block;
        Block weight = weight_block(at);
        sums += SCALE(weight_scales, at) *
                vec4(times_input(weight, first, block), times_input(weight, first + 1, block),
                     times_input(weight, first + 2, block), times_input(weight, first + 3, block));
    }
    sums = group_sum(sums);
    if (has_work && lane == 0)
        for (uint i = 0; i < 4 && first + i < batch; i++) results[(first + i) * rows + row] = sums[i];
}
