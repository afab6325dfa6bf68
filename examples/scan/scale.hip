#include <hip/hip_runtime.h>
#include <string>

#include "arch.h"

__global__ void scale_fast(float* values, float factor)
{
#if defined(RDNA2)
    values[threadIdx.x] *= factor;
#else
    (void)values;
    (void)factor;
#endif
}

bool is_rdna2(const std::string& name)
{
    return name.rfind("gfx103", 0) == 0;
}

bool scale(const std::string& name, float* values, float factor)
{
    if(!is_rdna2(name))
        return false;
    scale_fast<<<1, 32>>>(values, factor);
    return true;
}
