cmake_minimum_required(VERSION 3.22)
project(rms_norm LANGUAGES C)

find_package(fusewright 0.1 REQUIRED)

add_executable(rms_norm rms_norm.c)
target_link_libraries(rms_norm PRIVATE fusewright::fusewright)
