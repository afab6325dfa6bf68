cmake_minimum_required(VERSION 3.21)
set(CMAKE_HIP_ARCHITECTURES "gfx1030;gfx1031" CACHE STRING "GPUs to build for")
project(scale LANGUAGES HIP)
add_library(scale scale.hip)
