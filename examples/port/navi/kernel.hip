// One block reduces a tile. The host must launch it with the same tile size.
#if defined(__gfx1030__)
#define TILE 32
#else
#define TILE 64
#endif

__attribute__((global)) void reduce(float* out, const float* in)
{
    float sum = 0;
    for (int i = 0; i < TILE; ++i)
        sum += in[i];
    *out = sum;
}
