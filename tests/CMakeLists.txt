find_package(Catch2 REQUIRED)
include(Catch)

set(tests_of_parts
  core/half_test.cpp core/options_test.cpp
  bootstrap/launch_info_test.cpp
  control/simulation_test.cpp
  engine/core_balancer_test.cpp engine/yield_backoff_test.cpp
  plan/check_test.cpp plan/cost_test.cpp plan/hierarchy_test.cpp plan/planner_test.cpp plan/tuning_test.cpp
  reduce/kernels_test.cpp
  link/shm_link_test.cpp link/shm_test.cpp link/tcp_test.cpp
  support/skip_test.cpp)
set(tests_on_ranks
  support/cluster.cpp support/ranks.cpp support/shell.cpp
  engine/arithmetic_test.cpp engine/background_test.cpp engine/collectives_test.cpp engine/extension_test.cpp
  engine/c_interface_test.cpp engine/groups_test.cpp engine/misuse_test.cpp engine/tags_test.cpp
  engine/numa_test.cpp engine/topology_test.cpp engine/values_test.cpp
  control/failure_test.cpp control/kinds_test.cpp control/mismatch_test.cpp control/shrink_test.cpp control/silence_test.cpp
  control/grow_test.cpp control/random_growth_test.cpp
  bootstrap/interfaces_test.cpp bootstrap/key_test.cpp bootstrap/paths_test.cpp bootstrap/peer_failure_test.cpp
  bootstrap/secret_test.cpp bootstrap/start_up_test.cpp
  link/network_test.cpp)
set(tests_of_training training/fixture.cpp training/gradients_test.cpp training/misuse_test.cpp
                      training/one_process_test.cpp training/types_test.cpp
                      training/parameters_test.cpp training/shards_test.cpp training/unmarked_test.cpp)
list(APPEND tests_on_ranks ${tests_of_training})
set(tests_of_programs tools/bench_test.cpp tools/doctor_hosts_test.cpp tools/examples_test.cpp tools/flags_test.cpp
                      tools/plan_test.cpp tools/run_test.cpp tools/status_test.cpp ../tools/run/binding.cpp)

# Objects, so that the same tests can be linked with the doubles of CUDA and NCCL, and with the real ones.
add_library(tutti-test-cases OBJECT support/main.cpp ${tests_of_parts} ${tests_on_ranks})
# With CMAKE_UNITY_BUILD, Catch2 and tutti's headers are parsed once for each of these and not once for each file.
set_target_properties(tutti-test-cases PROPERTIES UNITY_BUILD_MODE GROUP)
foreach(group tests_of_parts tests_on_ranks tests_of_programs)
  set_source_files_properties(${${group}} PROPERTIES UNITY_GROUP ${group})
endforeach()
tutti_own_target(tutti-test-cases)
target_include_directories(tutti-test-cases PUBLIC .)
target_link_libraries(tutti-test-cases PUBLIC Catch2::Catch2 nlohmann_json::nlohmann_json $<TARGET_OBJECTS:tutti-c>)
add_dependencies(tutti-test-cases tutti-c)
target_compile_definitions(tutti-test-cases PUBLIC TUTTI_CATCH_VERSION=${Catch2_VERSION_MAJOR}
                                               TUTTI_PROGRAMS="${PROJECT_BINARY_DIR}/bin")
# Compiling takes longer than running. -O1 shortens the two most, and under a sanitizer -O0.
set(TUTTI_TEST_OPTIMISATION -O1 CACHE STRING "The flag that the tests are optimised with")
target_compile_options(tutti-test-cases PRIVATE ${TUTTI_TEST_OPTIMISATION})
set_source_files_properties(support/main.cpp PROPERTIES COMPILE_OPTIONS -O0)

if(TARGET tutti-command AND TARGET tutti-train)
  target_sources(tutti-test-cases PRIVATE ${tests_of_programs})
  target_include_directories(tutti-test-cases PRIVATE ../tools)
  add_dependencies(tutti-test-cases tutti-command tutti-hello tutti-survive tutti-train)
endif()

# A test exits with 77 only if it left something out and nothing in it failed.
set(tutti_test_properties TIMEOUT 240 SKIP_RETURN_CODE 77)

# Stands for a test that this build cannot make, so that it does not go missing in silence.
function(tutti_skipped_test name reason)
  add_test(NAME ${name} COMMAND sh -c "echo 'skipped: ${reason}' && exit 77")
  set_tests_properties(${name} PROPERTIES ${tutti_test_properties})
endfunction()

include(topology/topology.cmake)
include(gpu/gpu.cmake)
include(tools/gpu_tools.cmake)

catch_discover_tests(tutti-tests TEST_SPEC "~[crowded]~[.]" PROPERTIES ${tutti_test_properties})
# Dozens of ranks would starve a test with a deadline that ran beside them.
catch_discover_tests(tutti-tests TEST_SPEC "[crowded]" PROPERTIES ${tutti_test_properties} RUN_SERIAL ON)

# The rest needs programs of its own, and gains nothing from being repeated under a sanitizer.
option(TUTTI_TEST_BUILDS "Also test compile-time errors, compiler flags, the package and allocations" ON)
if(NOT TUTTI_TEST_BUILDS)
  return()
endif()

function(tutti_script_test name script)
  add_test(NAME ${name} COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${ARGN})
  set_tests_properties(${name} PROPERTIES ${tutti_test_properties}
                       ENVIRONMENT "CXX=${CMAKE_CXX_COMPILER};CMAKE=${CMAKE_COMMAND};SOURCE=${PROJECT_SOURCE_DIR}")
endfunction()

tutti_script_test("misuse that types rule out is refused in plain words" compile/refusals.sh)
list(TRANSFORM MPI_CXX_INCLUDE_DIRS PREPEND -isystem OUTPUT_VARIABLE mpi_headers)
add_test(NAME "a program that uses every public name compiles"
         COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only -I${PROJECT_SOURCE_DIR}/include ${mpi_headers}
                 ${CMAKE_CURRENT_SOURCE_DIR}/compile/public_names.cpp)
set_tests_properties("a program that uses every public name compiles" PROPERTIES ${tutti_test_properties})
tutti_script_test("the headers compile after the macros of Qt and curses" compile/macros.sh ${mpi_headers})
tutti_script_test("no compiler flag changes a result" reduce/flags.sh)
tutti_script_test("the kernel over peer memory has no race on threads, and its mutants fail" gpu/peer_protocol.sh threads)
tutti_script_test("the flags of peer memory hold in a relaxed memory model, and their mutants fail" gpu/peer_protocol.sh model)
find_program(TUTTI_CLANG NAMES clang++-19 clang++)
if(TUTTI_CLANG)
  tutti_script_test("no flag of clang's changes a result" reduce/flags.sh ${TUTTI_CLANG})
else()
  tutti_skipped_test("no flag of clang's changes a result" "clang is not installed")
endif()
if(TARGET tutti-command)
  tutti_script_test("a plug-in with hidden symbols survives fork and dlclose" package/plugin.sh $<TARGET_FILE:tutti-command>)
endif()
tutti_script_test("the package works installed and fetched with git" package/consume.sh ${PROJECT_BINARY_DIR})

add_executable(tutti-test-allocations engine/allocations.cpp)
tutti_own_target(tutti-test-allocations)
target_compile_options(tutti-test-allocations PRIVATE -Og)
add_test(NAME "a repeated call allocates nothing" COMMAND tutti-test-allocations)
set_tests_properties("a repeated call allocates nothing" PROPERTIES ${tutti_test_properties})

add_subdirectory(launchers)
add_subdirectory(mpi)
add_subdirectory(docs)
