if(NOT TARGET tutti::mpi)
  tutti_skipped_test("MPI" "MPI is not installed")
  return()
endif()

add_executable(tutti-test-mpi scenarios.cpp)
tutti_own_target(tutti-test-mpi)
target_include_directories(tutti-test-mpi PRIVATE ..)
target_link_libraries(tutti-test-mpi PRIVATE tutti::mpi Catch2::Catch2 tutti-gpu-doubles)
target_link_options(tutti-test-mpi PRIVATE LINKER:--wrap=listen)
target_compile_definitions(tutti-test-mpi PRIVATE TUTTI_CATCH_VERSION=${Catch2_VERSION_MAJOR})
target_compile_options(tutti-test-mpi PRIVATE -Og)

# The arguments are those of run.sh.
function(tutti_mpi_test name)
  add_test(NAME "mpirun: ${name}" COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/run.sh ${ARGN})
  set_tests_properties("mpirun: ${name}" PROPERTIES ${tutti_test_properties} ENVIRONMENT MPIRUN=${MPIEXEC_EXECUTABLE})
endfunction()

# For a test of what MPI's point-to-point layer carries: Open MPI's own, and UCX, which InfiniBand clusters use.
function(tutti_data_test name layout)
  tutti_mpi_test(${name} ${layout} ${ARGN})
  tutti_mpi_test("${name}, under UCX" ${layout} --ucx ${ARGN})
endfunction()

set(ranks $<TARGET_FILE:tutti-test-mpi>)
tutti_mpi_test("every call matches the reference over shared memory" 3 ${ranks} native_suite)
tutti_mpi_test("every call matches the reference over TCP" 3 TUTTI_TRANSPORT=tcp ${ranks} native_suite)
tutti_mpi_test("every call matches the reference over shared memory and TCP" 2+2 ${ranks} native_suite)
tutti_mpi_test("every call on GPUs matches the reference over NCCL and MPI" 2+1 ${ranks} gpus_with_threads)
tutti_mpi_test("calls on GPUs keep to an MPI that allows no threads" 2+1 ${ranks} gpus_without_threads)
tutti_data_test("every call matches the reference over MPI alone" 3 TUTTI_TRANSPORT=mpi ${ranks} mpi_suite)
tutti_data_test("every call matches the reference over shared memory and MPI" 3+1 ${ranks} mpi_suite)
tutti_data_test("MPI makes a collective only where it means the same" 3 ${ranks} collective_of_mpi)
tutti_data_test("groups and buffers work across hosts, with no port opened" 2+1 ${ranks} groups)
tutti_data_test("a wrapped communicator keeps to the rules of plain MPI" 2 ${ranks} wrapped)
tutti_data_test("errors name the rank and the cause" 3 ${ranks} failures)
tutti_data_test("MPI touches no buffer of a call that has thrown" 2 ${ranks} buffers_let_go)
tutti_data_test("a rank that finalises MPI too early is named" 2 ${ranks} finalises_early)
tutti_data_test("a rank that gives up does not wait in MPI_Finalize" 2 --ends-with "gave up" TUTTI_TIMEOUT=1 ${ranks}
                stuck_peer)
tutti_data_test("a rank that is done waits out the others, whatever the timeout" 2 TUTTI_TIMEOUT=1 ${ranks} slow_to_finish)
tutti_mpi_test("start-up ends at the timeout" 2 --ends-with "arrived within 200 ms" TUTTI_TIMEOUT=0.2 ${ranks} late_rank)
tutti_mpi_test("a launcher of another MPI is an error" unmatched --ends-with "does not match" ${ranks} mpi_only)
tutti_mpi_test("PMIx serves init before, while and after MPI runs" 2+1 ${ranks} native_around_mpi)
tutti_mpi_test("PMIx serves init after MPI_Init" 1+1 ${ranks} native_inside_mpi)
tutti_mpi_test("a rank that never comes through PMIx is named" 1+2 --ends-with "rank 2 did not arrive"
               TUTTI_TIMEOUT=1.5 ${ranks} native_with_missing_rank)
tutti_mpi_test("a PMIx server that never answers ends at the timeout" unmatched TUTTI_TIMEOUT=0.5 PMIX_NAMESPACE=7
               PMIX_RANK=1 OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2 ${ranks} native_with_silent_launcher)
if(TARGET tutti-hello)
  tutti_mpi_test("a program with no MPI needs no setting across hosts" 1+2 $<TARGET_FILE:tutti-hello>)
  tutti_mpi_test("the example of a plain MPI program runs" 2 $<TARGET_FILE:tutti-mpi-program>)
endif()
if(TARGET tutti-command-mpi)
  tutti_script_test("mpirun: tutti bench times and tunes over MPI" bench.sh $<TARGET_FILE:tutti-command> ${MPIEXEC_EXECUTABLE})
endif()

# This takes over 4 GiB and many seconds, so it runs only with `ctest -C large`.
add_test(NAME "mpirun: more than 2^31 elements reduce correctly" CONFIGURATIONS large
         COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/run.sh 2 ${ranks} past_2_31)
