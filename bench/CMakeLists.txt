add_executable(tutti-bench-parts kernels.cpp planning.cpp)
tutti_own_target(tutti-bench-parts)
target_link_libraries(tutti-bench-parts PRIVATE benchmark::benchmark)

if(TARGET tutti::cuda)
  add_executable(tutti-bench-gpu gpu_kernels.cpp)
  tutti_own_target(tutti-bench-gpu)
  target_link_libraries(tutti-bench-gpu PRIVATE benchmark::benchmark tutti::cuda)
endif()
