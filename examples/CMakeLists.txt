add_executable(tutti-hello hello.cpp)
tutti_own_target(tutti-hello)

add_executable(tutti-train training/train.cpp training/dataset.cpp)
tutti_own_target(tutti-train)
target_link_libraries(tutti-train PRIVATE CLI11::CLI11 ZLIB::ZLIB)

if(TARGET tutti::mpi)
  add_executable(tutti-mpi-program mpi_program.cpp)
  tutti_own_target(tutti-mpi-program)
  target_link_libraries(tutti-mpi-program PRIVATE tutti::mpi)
endif()
