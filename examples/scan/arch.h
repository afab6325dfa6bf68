#pragma once

#if defined(__gfx1030__) || defined(__gfx1031__)
#define RDNA2
#endif
