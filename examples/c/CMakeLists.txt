# cmake -S examples/c -B build/example -DCMAKE_PREFIX_PATH=WHERE_THE_LIBRARY_IS_INSTALLED && cmake --build build/example
cmake_minimum_required(VERSION 3.20)
project(example C)

find_package(tilewright 0.1 REQUIRED)
add_executable(example main.c)
target_link_libraries(example PRIVATE tilewright::tilewright)
