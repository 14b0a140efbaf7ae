add_executable(tutti-hello hello.cpp)
tutti_own_target(tutti-hello)

add_executable(tutti-survive survive.cpp)
tutti_own_target(tutti-survive)
target_compile_options(tutti-survive PRIVATE -O0) # it runs for less time than optimising would take

add_executable(tutti-train training/train.cpp training/dataset.cpp)
tutti_own_target(tutti-train)
target_link_libraries(tutti-train PRIVATE CLI11::CLI11 ZLIB::ZLIB)

if(TARGET tutti::mpi)
  add_executable(tutti-mpi-program mpi_program.cpp)
  tutti_own_target(tutti-mpi-program)
  target_link_libraries(tutti-mpi-program PRIVATE tutti::mpi)
  target_compile_options(tutti-mpi-program PRIVATE -O0)
endif()

if(TARGET tutti::nccl)
  set(CMAKE_CUDA_FLAGS_RELEASE "") # for the host's code; nvcc optimises kernels regardless
  add_executable(tutti-gpu-gradients gpu_gradients.cu)
  tutti_own_target(tutti-gpu-gradients)
  target_link_libraries(tutti-gpu-gradients PRIVATE tutti::nccl)
endif()
