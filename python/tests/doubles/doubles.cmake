# The extension once more, over the doubles of CUDA and NCCL, with a device of PyTorch's on top of those. It is built
# only when asked for by name.
list(GET torch_builds 0 build)
set(library_tests ${PROJECT_SOURCE_DIR}/../tests)
file(GLOB doubles_of_gpus CONFIGURE_DEPENDS ${library_tests}/gpu/doubles/*.cpp)
list(APPEND doubles_of_gpus ${library_tests}/gpu/kernel_doubles.cpp ${PROJECT_SOURCE_DIR}/src/gpu_libraries.cpp)

add_library(doubled-gpus OBJECT EXCLUDE_FROM_ALL ${doubles_of_gpus} ${CMAKE_CURRENT_LIST_DIR}/device.cpp)
tutti_own_target(doubled-gpus)
target_include_directories(doubled-gpus PRIVATE ${library_tests})
target_compile_options(doubled-gpus PRIVATE -O0)
target_link_libraries(doubled-gpus PRIVATE torch-${build})
set_target_properties(doubled-gpus PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/device.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

tutti_add_extension(native-on-doubles adapter-${build} EXCLUDE_FROM_ALL)
target_link_libraries(native-on-doubles PRIVATE doubled-gpus)
