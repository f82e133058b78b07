# Runs one pass test: cmake -DTWC=build/twc -DTEST=tests/ir/name.tir -P tests/ir/run.cmake
#
# A test's first line is "# twc OPTIONS". Then come the input, a line "# expect", and what twc prints, errors included.
# With TILEWRIGHT_REWRITE=1 in the environment, that last part is written instead of compared.
set(marker "# expect\n")
file(READ "${TEST}" text)
string(FIND "${text}" "${marker}" split)
string(SUBSTRING "${text}" 0 ${split} input)
if(NOT input MATCHES "^# twc([^\n]*)\n")
  message(FATAL_ERROR "${TEST} does not start with '# twc OPTIONS'")
endif()
separate_arguments(options UNIX_COMMAND "${CMAKE_MATCH_1}")

get_filename_component(name "${TEST}" NAME)
get_filename_component(twc "${TWC}" ABSOLUTE)
get_filename_component(folder "${twc}" DIRECTORY)
file(WRITE "${folder}/ir/${name}" "${input}")
execute_process(COMMAND "${twc}" ${options} "${name}" WORKING_DIRECTORY "${folder}/ir"
                OUTPUT_VARIABLE output ERROR_VARIABLE output RESULT_VARIABLE status)
if(NOT status MATCHES "^[01]$")
  message(FATAL_ERROR "twc ended with '${status}':\n${output}")
elseif("$ENV{TILEWRIGHT_REWRITE}")
  file(WRITE "${TEST}" "${input}${marker}${output}")
elseif(NOT text STREQUAL "${input}${marker}${output}")
  file(WRITE "${folder}/ir/${name}" "${input}${marker}${output}")
  execute_process(COMMAND diff -u "${TEST}" "${folder}/ir/${name}")
  message(FATAL_ERROR "twc printed something else. If that is right, run again with TILEWRIGHT_REWRITE=1.")
endif()
