#if defined(__gfx1030__)
#define TILE 32
#elif defined(__gfx1036__)
#define TILE 16
#endif
