cmake_minimum_required(VERSION 3.21)
project(tutti VERSION 0.1.0 DESCRIPTION "Header-only collectives for processes, threads and hosts" LANGUAGES CXX)

find_package(Threads REQUIRED)
include(GNUInstallDirs)

add_library(tutti INTERFACE)
add_library(tutti::tutti ALIAS tutti)
target_include_directories(tutti INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# As with an install, a project's own warning flags must not reach into the headers.
if(NOT PROJECT_IS_TOP_LEVEL AND NOT TUTTI_WERROR)
  target_include_directories(tutti SYSTEM INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
endif()
target_compile_features(tutti INTERFACE cxx_std_20)
target_link_libraries(tutti INTERFACE Threads::Threads ${CMAKE_DL_LIBS})

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(cmake/mpi.cmake)
include(cmake/parts.cmake)
include(cmake/cuda.cmake)
include(cmake/compiled.cmake)
tutti_add_compiled_target(${PROJECT_SOURCE_DIR}/include)
include(cmake/c.cmake)
if(PROJECT_IS_TOP_LEVEL)
  target_compile_options(tutti-compiled PRIVATE ${tutti_warnings})
  # A missing toolkit is worth a warning only beside NVIDIA's driver.
  find_program(tutti_nvidia_smi nvidia-smi NO_CACHE)
  if(tutti_nvidia_smi)
    set(tutti_without_cuda WARNING)
  else()
    set(tutti_without_cuda STATUS)
  endif()
  # What scripts/check-kernels reads is kept from the one compilation.
  tutti_add_gpu_targets(${tutti_without_cuda} ${PROJECT_SOURCE_DIR}/include
                        LAUNCHER ${PROJECT_SOURCE_DIR}/scripts/keep-ptxas-report
                        FLAGS ${tutti_nvcc_warnings} --keep -Xptxas=-v)
else()
  tutti_add_gpu_targets(STATUS ${PROJECT_SOURCE_DIR}/include)
endif()
if(TARGET tutti::cuda AND (PROJECT_IS_TOP_LEVEL OR TUTTI_BUILD_TESTS OR TUTTI_BUILD_EXAMPLES OR TUTTI_BUILD_BENCH))
  tutti_enable_cuda_language()
endif()

tutti_add_part(tools TUTTI_BUILD_TOOLS CLI11 nlohmann_json pugixml hwloc)
tutti_add_part(examples TUTTI_BUILD_EXAMPLES CLI11 ZLIB)
tutti_add_part(bench TUTTI_BUILD_BENCH benchmark CLI11)
tutti_add_part(tests TUTTI_BUILD_TESTS Catch2 nlohmann_json)

option(TUTTI_INSTALL "Install the headers and the package; needed to export a target that links tutti"
       ${PROJECT_IS_TOP_LEVEL})
if(TUTTI_INSTALL)
  include(cmake/install.cmake)
endif()
