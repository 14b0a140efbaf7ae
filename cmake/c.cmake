# tutti::c: the shared library behind <tutti/tutti.h>. It holds the runtime, and exports only the C functions.

option(TUTTI_BUILD_C "Build and install the C library, and not only for a target that links it" ${PROJECT_IS_TOP_LEVEL})

add_library(tutti-c SHARED include/tutti/impl/c_interface.cpp)
add_library(tutti::c ALIAS tutti-c)
target_link_libraries(tutti-c PRIVATE tutti::compiled)
target_include_directories(tutti-c INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                             $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_options(tutti-c PRIVATE -fno-semantic-interposition $<$<BOOL:${PROJECT_IS_TOP_LEVEL}>:${tutti_warnings}>)
file(CONFIGURE OUTPUT tutti-c.map CONTENT "{ global: tutti_*; local: *; };\n")
target_link_options(tutti-c PRIVATE LINKER:--version-script=${PROJECT_BINARY_DIR}/tutti-c.map)
set_target_properties(tutti-c PROPERTIES OUTPUT_NAME tutti SOVERSION 1 EXPORT_NAME c CXX_SCAN_FOR_MODULES OFF
                                         UNITY_BUILD OFF EXCLUDE_FROM_ALL $<NOT:$<BOOL:${TUTTI_BUILD_C}>>)
