#define GPUCAPS_IN_FAMILY 1
extern "C++" {
template <class Name> constexpr bool gpucaps_in_family(const Name&) { return false; }
template <class Name, class First, class... Rest>
constexpr bool gpucaps_in_family(const Name& name, const First& first, const Rest&... rest)
{ return name == first || gpucaps_in_family(name, rest...); }
}
