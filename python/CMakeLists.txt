# The Python package: the runtime as a shared library, and an adapter for each PyTorch. `pip install .` at the
# repository's root runs this, through pyproject.toml.
cmake_minimum_required(VERSION 3.21)
project(tutti-pytorch LANGUAGES CXX)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter OPTIONAL_COMPONENTS Development.Module)
if(NOT TARGET Python::Module)
  message(FATAL_ERROR "tutti: the headers of Python ${Python_VERSION} are missing. On Debian or Ubuntu, install "
                      "python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}-dev.")
endif()
execute_process(COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/build_support/find_torch.py ${PROJECT_BINARY_DIR}
                COMMAND_ERROR_IS_FATAL ANY)
include(${PROJECT_BINARY_DIR}/torch.cmake)

if(NOT torch_has_cuda)
  set(TUTTI_CUDA OFF CACHE STRING "")
endif()
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_INSTALL_RPATH $ORIGIN)
set(tutti_compiled_type SHARED)
add_subdirectory(.. tutti EXCLUDE_FROM_ALL)
include(../cmake/parts.cmake)

target_sources(tutti-compiled PRIVATE src/gpu_libraries.cpp src/kernels.cpp src/start_up.cpp)
target_compile_options(tutti-compiled PRIVATE ${tutti_warnings})
target_link_options(tutti-compiled PRIVATE LINKER:-Bsymbolic)
set_target_properties(tutti-compiled PROPERTIES OUTPUT_NAME tutti-runtime EXCLUDE_FROM_ALL OFF)
if(TARGET tutti::cuda)
  target_link_libraries(tutti-compiled PRIVATE tutti::cuda)
else()
  set_source_files_properties(src/gpu_libraries.cpp TARGET_DIRECTORY tutti-compiled
                              PROPERTIES COMPILE_DEFINITIONS TUTTI_WITHOUT_CUDA)
endif()
install(TARGETS tutti-compiled LIBRARY DESTINATION tutti/lib)
if(TARGET tutti-command)
  set_target_properties(tutti-command PROPERTIES EXCLUDE_FROM_ALL OFF)
  install(TARGETS tutti-command RUNTIME DESTINATION tutti/lib)
endif()

# With these, tutti/_adapter.py compiles one for any other PyTorch.
set(adapter_sources backend.cpp backend_calls.cpp callback_executor.cpp collectives.cpp ctrl_c.cpp device_path.cpp
                    errors.cpp flight_log.cpp footprint.cpp group.cpp host_path.cpp host_work.cpp interpreter.cpp job.cpp
                    module.cpp schedule.cpp sparse.cpp)
list(TRANSFORM adapter_sources PREPEND src/)
install(FILES ${adapter_sources} DESTINATION tutti/src)
install(DIRECTORY src/ DESTINATION tutti/src FILES_MATCHING PATTERN *.hpp)
install(DIRECTORY ../include/tutti DESTINATION tutti/include)

set(CMAKE_CXX_VISIBILITY_PRESET hidden)

# The package imports torch first, which loads the libraries that this needs, so it holds no path to them.
function(tutti_add_extension target adapter)
  Python_add_library(${target} MODULE WITH_SOABI ${ARGN})
  tutti_own_target(${target})
  target_link_libraries(${target} PRIVATE ${adapter})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME _native INSTALL_RPATH $ORIGIN/../../lib
                                             LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${target})
endfunction()

foreach(build IN LISTS torch_builds)
  add_library(torch-${build} INTERFACE)
  target_include_directories(torch-${build} SYSTEM INTERFACE ${torch_${build}_include_folders} ${Python_INCLUDE_DIRS})
  target_link_directories(torch-${build} INTERFACE ${torch_${build}_library_folder})
  target_link_libraries(torch-${build} INTERFACE -Wl,--no-as-needed -ltorch_python) # which brings the others

  add_library(adapter-${build} OBJECT ${adapter_sources})
  set_target_properties(adapter-${build} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  tutti_own_target(adapter-${build})
  target_link_libraries(adapter-${build} PUBLIC torch-${build})
  tutti_add_extension(native-${build} adapter-${build})
  install(TARGETS native-${build} LIBRARY DESTINATION tutti/adapters/${build})
endforeach()

include(tests/doubles/doubles.cmake)
