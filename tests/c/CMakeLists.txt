# Each test_*.c is a program, and each ../ir/*.tir a run of twc.
file(GLOB programs CONFIGURE_DEPENDS test_*.c)
foreach(program ${programs})
  get_filename_component(name ${program} NAME_WE)
  add_executable(${name} ${program})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${name} PRIVATE tilewright)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300)
endforeach()

file(GLOB cases CONFIGURE_DEPENDS ../ir/*.tir)
foreach(case ${cases})
  get_filename_component(name ${case} NAME_WE)
  add_test(NAME ir/${name} COMMAND ${CMAKE_COMMAND} -DTWC=$<TARGET_FILE:twc> -DTEST=${case} -P
                                   ${PROJECT_SOURCE_DIR}/tests/ir/run.cmake)
endforeach()
