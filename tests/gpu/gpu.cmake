# Included from tests/CMakeLists.txt, to whose folder the paths are relative.

# These run on the doubles and on a real GPU alike, and are tagged [gpu].
set(tests_on_gpus gpu/harness.cpp gpu/arithmetic_test.cpp gpu/collectives_test.cpp gpu/failure_test.cpp
                  gpu/peer_calls_test.cpp gpu/peer_failure_test.cpp gpu/streams_test.cpp gpu/watchdog_test.cpp)
target_sources(tutti-test-cases PRIVATE ${tests_on_gpus})
set_source_files_properties(${tests_on_gpus} PROPERTIES UNITY_GROUP tests_on_ranks)
set(tests_of_kernels gpu/gradients_test.cpp gpu/kernels_test.cpp gpu/peer_kernel_test.cpp)
target_sources(tutti-test-cases PRIVATE ${tests_of_kernels})
set_source_files_properties(${tests_of_kernels} PROPERTIES UNITY_GROUP tests_of_parts)

file(GLOB doubles_of_gpus CONFIGURE_DEPENDS gpu/doubles/*.cpp)
add_library(tutti-gpu-doubles OBJECT ${doubles_of_gpus} gpu/kernel_doubles.cpp)
tutti_own_target(tutti-gpu-doubles)
target_include_directories(tutti-gpu-doubles PRIVATE .)
target_compile_options(tutti-gpu-doubles PRIVATE -O1)

# These steer or question the doubles. They move little data, so they are not optimised, and are linked last: the
# linker keeps the first copy of the library's functions.
add_library(tutti-tests-of-doubles OBJECT gpu/doubles_test.cpp gpu/nccl_double_rules_test.cpp gpu/nccl_double_test.cpp
            gpu/grid_test.cpp gpu/stream_plan_test.cpp gpu/nccl_error_test.cpp gpu/start_up_test.cpp gpu/usage_test.cpp
            gpu/peer_start_up_test.cpp)
tutti_own_target(tutti-tests-of-doubles)
target_link_libraries(tutti-tests-of-doubles PRIVATE tutti-test-cases)
target_compile_options(tutti-tests-of-doubles PRIVATE -O0)
set_target_properties(tutti-tests-of-doubles tutti-gpu-doubles PROPERTIES UNITY_BUILD_BATCH_SIZE 0)

add_executable(tutti-tests)
tutti_own_target(tutti-tests)
target_link_libraries(tutti-tests PRIVATE tutti-test-cases tutti-gpu-doubles tutti-tests-of-doubles)

add_library(tutti-driver-double MODULE gpu/driver_double.cpp)
tutti_own_target(tutti-driver-double)
target_link_options(tutti-driver-double PRIVATE LINKER:-soname,libcuda.so.1)
add_dependencies(tutti-tests tutti-driver-double)
target_compile_definitions(tutti-tests-of-doubles PRIVATE TUTTI_DRIVER_DOUBLE="$<TARGET_FILE:tutti-driver-double>")

if(TARGET tutti::cuda)
  include(gpu/nvcc.cmake)
  add_executable(tutti-tests-on-gpu)
  tutti_own_target(tutti-tests-on-gpu)
  target_link_libraries(tutti-tests-on-gpu PRIVATE tutti-test-cases tutti-gpu-test-runtime tutti::nccl)
endif()
