add_executable(tutti-bench-parts kernels.cpp planning.cpp)
tutti_own_target(tutti-bench-parts)
target_link_libraries(tutti-bench-parts PRIVATE benchmark::benchmark)
