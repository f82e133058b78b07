# The C library, for `find_package(tilewright)` and for pkg-config. Both files find the rest from where they are.
include(CMakePackageConfigHelpers)
set(package ${CMAKE_INSTALL_LIBDIR}/cmake/tilewright)
file(RELATIVE_PATH pkgconfig_to_includes ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})

write_basic_package_version_file(tilewright-config-version.cmake COMPATIBILITY SameMinorVersion)
file(CONFIGURE OUTPUT tilewright-config.cmake @ONLY CONTENT [[
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/tilewright-targets.cmake)
]])
file(CONFIGURE OUTPUT tilewright.pc @ONLY CONTENT [[
Name: tilewright
Description: A compiler of tile kernels for NVIDIA GPUs, Ascend NPUs and simulators of both
Version: @PROJECT_VERSION@
Cflags: -I${pcfiledir}/@pkgconfig_to_includes@
Libs: -L${pcfiledir}/.. -ltilewright -lm -ldl -pthread
]])

install(TARGETS tilewright EXPORT tilewright-targets COMPONENT library)
install(DIRECTORY include/ TYPE INCLUDE COMPONENT library)
install(EXPORT tilewright-targets NAMESPACE tilewright:: DESTINATION ${package} COMPONENT library)
install(FILES ${PROJECT_BINARY_DIR}/tilewright-config.cmake ${PROJECT_BINARY_DIR}/tilewright-config-version.cmake
        DESTINATION ${package} COMPONENT library)
install(FILES ${PROJECT_BINARY_DIR}/tilewright.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT library)
