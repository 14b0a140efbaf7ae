# The manual's tests. docs/architecture.md says how a page marks its blocks.

# Runs a script with its arguments, or is skipped where the build lacks the target.
function(tutti_manual_test name target)
  if(TARGET ${target})
    tutti_script_test("manual: ${name}" ${ARGN})
  else()
    tutti_skipped_test("manual: ${name}" "this build has no ${target}")
  endif()
endfunction()

set(flags -std=c++20 -DTUTTI_SEPARATE_COMPILATION -fsyntax-only -Wall -Wextra -Werror -Wno-unused-variable -Wno-unused-local-typedefs)
list(TRANSFORM MPI_CXX_INCLUDE_DIRS PREPEND -isystem OUTPUT_VARIABLE mpi_flags)
list(APPEND mpi_flags ${MPI_CXX_COMPILE_OPTIONS})
# The pass for one GPU reads the host's code too. The library's own kernels are left to tutti::cuda.
set(nvcc_flags -std=c++20 -x cu -ptx -DTUTTI_CUDA_LINKED=1)
if(CMAKE_CUDA_HOST_COMPILER)
  list(APPEND nvcc_flags -ccbin ${CMAKE_CUDA_HOST_COMPILER})
endif()
set(programs ${PROJECT_BINARY_DIR}/bin)

tutti_manual_test("the code compiles" tutti::tutti code.sh cpp ${CMAKE_CXX_COMPILER} ${flags})
tutti_manual_test("the code in C compiles" tutti::c code.sh c ${CMAKE_CXX_COMPILER} -x c -std=c99 -fsyntax-only -Wall -Wpedantic -Werror)
tutti_manual_test("the code for MPI compiles" tutti::mpi code.sh "cpp mpi" ${CMAKE_CXX_COMPILER} ${flags} ${mpi_flags})
tutti_manual_test("the code for GPUs compiles" tutti::nccl code.sh "cpp cuda" ${CUDAToolkit_NVCC_EXECUTABLE} ${nvcc_flags})
tutti_manual_test("the training loops equal one process" tutti-command loops.sh ${programs}
                  $<TARGET_FILE:tutti-compiled>)
tutti_manual_test("every link leads somewhere" tutti::tutti links.sh)
tutti_manual_test("commands print what is shown" tutti-command samples.sh console ${programs})
tutti_manual_test("jobs print what is shown" tutti-command samples.sh output ${programs})
tutti_manual_test("the flags, variables and messages exist" tutti-command names.sh ${programs})
