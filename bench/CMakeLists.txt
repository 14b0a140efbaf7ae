add_executable(tutti-bench-kernels kernels.cpp)
tutti_own_target(tutti-bench-kernels)
target_link_libraries(tutti-bench-kernels PRIVATE benchmark::benchmark)
