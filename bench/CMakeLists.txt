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

add_library(tutti-bench-cases OBJECT collectives/main.cpp collectives/with_c.cpp collectives/with_tutti.cpp)
tutti_own_target(tutti-bench-cases)
target_link_libraries(tutti-bench-cases PUBLIC tutti::c benchmark::benchmark CLI11::CLI11)
target_compile_options(tutti-bench-cases PUBLIC -O2) # as most programs are built

# tutti_add_suite(NAME [MPI_LIBRARY]): the cases beside one MPI, since a process can hold only one.
function(tutti_add_suite name)
  add_executable(${name} collectives/with_gloo.cpp collectives/with_mpi.cpp)
  tutti_own_target(${name})
  target_link_libraries(${name} PRIVATE tutti-bench-cases ${ARGN})
  target_compile_definitions(${name} PRIVATE $<$<BOOL:${ARGN}>:TUTTI_BENCH_MPI>)
endfunction()

if(TARGET tutti::mpi)
  set(system_mpi tutti::mpi)
endif()
tutti_add_suite(tutti-bench-collectives ${system_mpi})
find_package(Gloo QUIET)
if(TARGET gloo)
  target_link_libraries(tutti-bench-collectives PRIVATE gloo)
  target_compile_definitions(tutti-bench-collectives PRIVATE TUTTI_BENCH_GLOO)
endif()

set(TUTTI_BENCH_PEERS "" CACHE PATH "The folder that scripts/install-peers has filled")
if(TUTTI_BENCH_PEERS)
  foreach(peer openmpi mpich impi_rt)
    set(headers ${peer})
    if(peer STREQUAL impi_rt)
      set(headers mpich) # the two have one ABI
    endif()
    tutti_add_suite(tutti-bench-beside-${peer} ${TUTTI_BENCH_PEERS}/${peer}/lib/libmpi.so)
    target_include_directories(tutti-bench-beside-${peer} SYSTEM PRIVATE ${TUTTI_BENCH_PEERS}/${headers}/include)
    target_compile_definitions(tutti-bench-beside-${peer} PRIVATE MPICH_SKIP_MPICXX)
    target_link_options(tutti-bench-beside-${peer} PRIVATE LINKER:--allow-shlib-undefined)
  endforeach()
endif()
