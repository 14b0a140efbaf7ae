add_subdirectory(topo)

# Objects, so that the tests can link them again with the doubles of CUDA and NCCL.
add_library(tutti-command-parts OBJECT main.cpp plan/plan.cpp
            bench/bench.cpp bench/options.cpp bench/report.cpp bench/table_file.cpp bench/tune.cpp bench/types.cpp
            bench/backend.cpp bench/launch.cpp bench/variables.cpp gpu/gpu_backend.cpp gpu/plain_nccl.cpp
            doctor/alarm.cpp doctor/checklist.cpp doctor/doctor.cpp doctor/gradients.cpp doctor/kernels.cpp doctor/one_gpu.cpp
            doctor/hosts.cpp doctor/links.cpp doctor/paths.cpp doctor/results.cpp
            run/binding.cpp run/job.cpp run/job_variables.cpp run/outlet.cpp run/rank_process.cpp run/relay.cpp
            run/stragglers.cpp
            status/analysis.cpp status/query.cpp status/status.cpp)
tutti_own_target(tutti-command-parts)
set_target_properties(tutti-command-parts PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(tutti-command-parts PRIVATE .)
target_compile_definitions(tutti-command-parts PRIVATE TUTTI_VERSION="${PROJECT_VERSION}")
target_link_libraries(tutti-command-parts PRIVATE tutti-topo hwloc::hwloc CLI11::CLI11 nlohmann_json::nlohmann_json)

function(tutti_add_command target name)
  add_executable(${target} ${ARGN})
  tutti_own_target(${target})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name})
  target_link_libraries(${target} PRIVATE tutti-command-parts)
  if(TARGET tutti::nccl)
    target_link_libraries(${target} PRIVATE tutti::nccl)
    # NCCL is loaded at its first use, so that the command starts where there is none.
    target_link_options(${target} PRIVATE LINKER:--as-needed)
  else()
    target_sources(${target} PRIVATE gpu/no_cuda.cpp)
  endif()
endfunction()

tutti_add_command(tutti-command tutti)
install(TARGETS tutti-command)

# `tutti bench --mpi` becomes this program, so that `tutti` starts where there is no MPI.
if(TARGET tutti::mpi)
  tutti_add_command(tutti-command-mpi tutti-mpi bench/over_mpi.cpp)
  target_include_directories(tutti-command-mpi PRIVATE .)
  target_link_libraries(tutti-command-mpi PRIVATE tutti::mpi)
  set_target_properties(tutti-command-mpi PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS tutti-command-mpi OPTIONAL)
endif()
