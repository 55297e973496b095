cmake_minimum_required(VERSION 3.16)
project(consumer C CXX)

find_package(tripword 0.1 REQUIRED)

add_executable(c_shared main.c)
target_link_libraries(c_shared PRIVATE tripword::tripword)

add_executable(c_static main.c)
target_link_libraries(c_static PRIVATE tripword::tripword_static)

add_executable(cpp_shared main.cpp)
target_link_libraries(cpp_shared PRIVATE tripword::tripword)
target_compile_features(cpp_shared PRIVATE cxx_std_17)
