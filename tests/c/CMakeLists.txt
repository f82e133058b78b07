# Each test_*.c is a program, and each ../ir/*.tir a run of twc.
file(GLOB programs CONFIGURE_DEPENDS test_*.c)

# The stand-in takes the real library's name, so a program that links it finds it already open.
find_path(CUDA_HEADERS cuda.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
find_library(NVRTC nvrtc HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES lib64 lib)
if(CUDA_HEADERS AND NVRTC)
  add_library(cuda SHARED stand_ins/libcuda.c)
  target_include_directories(cuda SYSTEM PRIVATE ${CUDA_HEADERS})
  set_target_properties(cuda PROPERTIES SOVERSION 1)
  list(APPEND programs cuda_driver.c)
endif()

foreach(program ${programs})
  get_filename_component(name ${program} NAME_WE)
  add_executable(${name} ${program})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${name} PRIVATE tilewright)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300 ENVIRONMENT TILEWRIGHT_CACHE_DIR=${PROJECT_BINARY_DIR}/cache)
endforeach()
add_executable(example ${PROJECT_SOURCE_DIR}/examples/c/main.c)
target_link_libraries(example PRIVATE tilewright)
if(TARGET cuda)
  target_link_libraries(cuda_driver PRIVATE cuda)
endif()

file(GLOB cases CONFIGURE_DEPENDS ../ir/*.tir)
foreach(case ${cases})
  get_filename_component(name ${case} NAME_WE)
  add_test(NAME ir/${name} COMMAND ${CMAKE_COMMAND} -DTWC=$<TARGET_FILE:twc> -DTEST=${case} -P
                                   ${PROJECT_SOURCE_DIR}/tests/ir/run.cmake)
endforeach()

add_test(NAME installed COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/installed.sh ${CMAKE_COMMAND} ${PROJECT_BINARY_DIR}
                                ${PROJECT_SOURCE_DIR}/examples/c)
set_property(TEST installed PROPERTY ENVIRONMENT TILEWRIGHT_CACHE_DIR=${PROJECT_BINARY_DIR}/cache
             CFLAGS=$<$<BOOL:${TILEWRIGHT_SANITIZE}>:-fsanitize=address,undefined>
             CMAKE_GENERATOR=${CMAKE_GENERATOR})
