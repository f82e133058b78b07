# Programs that need the whole library built another way. run.py builds and runs them.
cmake_minimum_required(VERSION 3.20)
project(tilewright_stress C)

set(SANITIZERS "address,undefined" CACHE STRING "What follows -fsanitize=")
add_compile_options(-O1 -gline-tables-only -fsanitize=${SANITIZERS} -fno-sanitize-recover=all)
add_link_options(-fsanitize=${SANITIZERS})
if(SANITIZERS MATCHES address)
  add_compile_options(-fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp -DTW_GUARDS_ALLOCATIONS)
endif()
add_subdirectory(../.. library EXCLUDE_FROM_ALL)

foreach(name fuzz_text compile_many)
  add_executable(${name} EXCLUDE_FROM_ALL ${name}.c)
  target_include_directories(${name} PRIVATE ../../src)
  target_link_libraries(${name} PRIVATE tilewright)
endforeach()
target_link_options(fuzz_text PRIVATE -fsanitize=fuzzer)
