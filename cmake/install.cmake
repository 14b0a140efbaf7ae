# The headers, a CMake package and pkg-config files, and the C library. All find each other by relative paths, so a prefix can move.

include(CMakePackageConfigHelpers)
set(tutti_package_dir ${CMAKE_INSTALL_DATADIR}/cmake/tutti)

install(DIRECTORY include/tutti DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS tutti EXPORT tutti-targets)
if(TUTTI_BUILD_C)
  install(TARGETS tutti-c EXPORT tutti-targets)
  file(RELATIVE_PATH tutti_include_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
       ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(cmake/tutti-c.pc.in tutti-c.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/tutti-c.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endif()
install(EXPORT tutti-targets NAMESPACE tutti:: DESTINATION ${tutti_package_dir})

# A program written against one release works with every later one.
write_basic_package_version_file(${PROJECT_BINARY_DIR}/tutti-config-version.cmake
                                 COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
install(FILES cmake/tutti-config.cmake cmake/compiled.cmake cmake/cuda.cmake cmake/mpi.cmake
              ${PROJECT_BINARY_DIR}/tutti-config-version.cmake
        DESTINATION ${tutti_package_dir})

file(RELATIVE_PATH tutti_include_from_pkgconfig ${CMAKE_INSTALL_FULL_DATADIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/tutti.pc.in tutti.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tutti.pc DESTINATION ${CMAKE_INSTALL_DATADIR}/pkgconfig)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/tutti)
