// An int8 dot product whose fast path tests one GPU's name, where it means "has sdot4".
// It needs no headers:
//   clang -x hip --offload-device-only -nogpuinc -nogpulib --offload-arch=gfx1036 -O2 -S dot.hip

__attribute__((device)) static int dot4(int a, int b, int sum) {
#if defined(__gfx1030__)
    return __builtin_amdgcn_sdot4(a, b, sum, false);
#else
    for (int shift = 0; shift < 32; shift += 8)
        sum += (signed char)(a >> shift) * (signed char)(b >> shift);
    return sum;
#endif
}

__attribute__((global)) void dot(const int *a, const int *b, int *out, int words) {
    int sum = 0;
    for (int i = 0; i < words; ++i)
        sum = dot4(a[i], b[i], sum);
    *out = sum;
}
