add_executable(tutti-bench-parts kernels.cpp planning.cpp)
tutti_own_target(tutti-bench-parts)
target_link_libraries(tutti-bench-parts PRIVATE benchmark::benchmark)

if(TARGET tutti::cuda)
  add_executable(tutti-bench-gpu gpu_kernels.cpp)
  tutti_own_target(tutti-bench-gpu)
  target_link_libraries(tutti-bench-gpu PRIVATE benchmark::benchmark tutti::cuda)
endif()

add_executable(tutti-bench-footprint footprint.cpp)
tutti_own_target(tutti-bench-footprint)

add_executable(tutti-bench-collectives collectives/main.cpp collectives/with_c.cpp collectives/with_gloo.cpp
                                       collectives/with_mpi.cpp collectives/with_tutti.cpp)
tutti_own_target(tutti-bench-collectives)
target_link_libraries(tutti-bench-collectives PRIVATE tutti::c benchmark::benchmark CLI11::CLI11)
target_compile_options(tutti-bench-collectives PRIVATE -O2) # as most programs are built
if(TARGET tutti::mpi)
  target_link_libraries(tutti-bench-collectives PRIVATE tutti::mpi)
  target_compile_definitions(tutti-bench-collectives PRIVATE TUTTI_BENCH_MPI)
endif()
find_package(Gloo QUIET)
if(TARGET gloo)
  target_link_libraries(tutti-bench-collectives PRIVATE gloo)
  target_compile_definitions(tutti-bench-collectives PRIVATE TUTTI_BENCH_GLOO)
endif()
