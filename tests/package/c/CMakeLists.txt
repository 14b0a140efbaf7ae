# A user's project that enables only C.
cmake_minimum_required(VERSION 3.21)
project(c_consumer LANGUAGES C)

find_package(tutti REQUIRED)
add_executable(hello ../../../examples/hello.c)
target_link_libraries(hello PRIVATE tutti::c)
target_compile_options(hello PRIVATE -Wall -Wextra -Wpedantic -Werror)
set_target_properties(hello PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
