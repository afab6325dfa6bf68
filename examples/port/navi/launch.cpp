#include <string>

int tile_for(const std::string& arch)
{
    return arch == "gfx1030" ? 32 : 64;
}
