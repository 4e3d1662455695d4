cmake_minimum_required(VERSION 3.22)
project(classify LANGUAGES CXX)

find_package(fusewright 0.1 REQUIRED)

add_executable(classify classify.cpp)
target_link_libraries(classify PRIVATE fusewright::onnx)

# It runs a bundle, and so needs neither the importer nor protobuf.
add_executable(generate generate.cpp)
target_link_libraries(generate PRIVATE fusewright::fusewright)
