# The targets tutti::cuda and tutti::nccl, wherever CUDA 12 or later is found. An install holds this file too, and so
# takes the CUDA of the project that uses it. To pick one, set CUDAToolkit_ROOT, and NCCL_ROOT.
#
# nvcc runs as a command of its own, and only once something links one of the targets. Enabling the CUDA language
# here would cost every project its detection, and fail in those whose top folder has not enabled it too.
# CMAKE_CUDA_ARCHITECTURES, CMAKE_CUDA_FLAGS, CMAKE_CUDA_HOST_COMPILER and CMAKE_CUDA_RUNTIME_LIBRARY still apply.

set(TUTTI_CUDA AUTO CACHE STRING "Offer tutti::cuda and tutti::nccl: ON, OFF or AUTO")

# As CMAKE_CUDA_ARCHITECTURES lists them. The last also comes as PTX, for GPUs that are newer still.
function(tutti_cuda_architectures result)
  if(DEFINED CMAKE_CUDA_ARCHITECTURES)
    set(${result} "${CMAKE_CUDA_ARCHITECTURES}" PARENT_SCOPE)
  elseif(DEFINED ENV{CUDAARCHS})
    set(${result} "$ENV{CUDAARCHS}" PARENT_SCOPE)
  elseif(CUDAToolkit_VERSION VERSION_LESS 12.8)
    set(${result} 60-real 70-real 75-real 80-real 90 PARENT_SCOPE)
  elseif(CUDAToolkit_VERSION VERSION_LESS 13)
    set(${result} 60-real 70-real 75-real 80-real 90-real 100 PARENT_SCOPE)
  else()
    set(${result} 75-real 80-real 90-real 100 PARENT_SCOPE)
  endif()
endfunction()

function(tutti_nvcc_flags result)
  separate_arguments(flags NATIVE_COMMAND "${CMAKE_CUDA_FLAGS}")
  list(APPEND flags -std=c++20 -O2 -forward-unknown-to-host-compiler -Xcompiler=-fPIC --threads=0
                    -Wno-deprecated-gpu-targets -Xfatbin=-compress-all)
  if(CMAKE_CUDA_HOST_COMPILER)
    list(APPEND flags -ccbin ${CMAKE_CUDA_HOST_COMPILER})
  elseif(DEFINED ENV{CUDAHOSTCXX})
    list(APPEND flags -ccbin $ENV{CUDAHOSTCXX})
  endif()
  tutti_cuda_architectures(architectures)
  foreach(each IN LISTS architectures)
    if(each MATCHES "^([0-9]+[a-z]?)(-real|-virtual)?$")
      if(NOT "${CMAKE_MATCH_2}" STREQUAL "-virtual")
        list(APPEND flags -gencode=arch=compute_${CMAKE_MATCH_1},code=sm_${CMAKE_MATCH_1})
      endif()
      if(NOT "${CMAKE_MATCH_2}" STREQUAL "-real")
        list(APPEND flags -gencode=arch=compute_${CMAKE_MATCH_1},code=compute_${CMAKE_MATCH_1})
      endif()
    elseif(each)
      list(APPEND flags -arch=${each}) # native, all or all-major
    endif()
  endforeach()
  set(${result} ${flags} PARENT_SCOPE)
endfunction()

# tutti's own build passes a program to run nvcc through, and more flags.
function(tutti_add_cuda_library headers)
  cmake_parse_arguments(PARSE_ARGV 1 own "" "" "LAUNCHER;FLAGS")
  set(source ${headers}/tutti/cuda/libraries.cu)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/tutti-cuda-build)
  file(MAKE_DIRECTORY ${folder})
  tutti_nvcc_flags(flags)
  add_custom_command(OUTPUT ${folder}/libraries.o
    COMMAND ${own_LAUNCHER} ${CUDAToolkit_NVCC_EXECUTABLE} ${flags} ${own_FLAGS} -I${headers}
            -MD -MF ${folder}/libraries.d -c ${source} -o ${folder}/libraries.o
    DEPENDS ${source} DEPFILE ${folder}/libraries.d WORKING_DIRECTORY ${folder}
    COMMENT "Building tutti's CUDA kernels" VERBATIM)
  add_library(tutti-cuda STATIC EXCLUDE_FROM_ALL ${folder}/libraries.o)
  set_target_properties(tutti-cuda PROPERTIES LINKER_LANGUAGE CXX)
  string(TOUPPER "${CMAKE_CUDA_RUNTIME_LIBRARY}" runtime)
  if(runtime STREQUAL "SHARED")
    target_link_libraries(tutti-cuda PUBLIC tutti::tutti CUDA::cudart)
  else()
    target_link_libraries(tutti-cuda PUBLIC tutti::tutti CUDA::cudart_static)
  endif()

  # Imported, so that a project can export targets that link it; global, so that it is seen after add_subdirectory.
  add_library(tutti::cuda INTERFACE IMPORTED GLOBAL)
  target_link_libraries(tutti::cuda INTERFACE tutti-cuda)
  target_compile_definitions(tutti::cuda INTERFACE TUTTI_CUDA_LINKED=1)
  if(CMAKE_VERSION VERSION_LESS 3.25.2) # which does not know that nvcc has C++20
    target_compile_options(tutti::cuda INTERFACE $<$<COMPILE_LANGUAGE:CUDA>:-std=c++20>)
  endif()
endfunction()

# tutti loads NCCL at run time and can do without it. This only lets the program find one, and call it too.
function(tutti_add_nccl_library)
  add_library(tutti::nccl INTERFACE IMPORTED GLOBAL)
  target_link_libraries(tutti::nccl INTERFACE tutti::cuda)
  set(roots ${NCCL_ROOT} $ENV{NCCL_ROOT} ${CUDAToolkit_BIN_DIR}/..)
  find_path(TUTTI_NCCL_INCLUDE_DIR nccl.h HINTS ${roots} PATH_SUFFIXES include)
  find_library(TUTTI_NCCL_LIBRARY NAMES nccl libnccl.so.2 NAMES_PER_DIR HINTS ${roots} PATH_SUFFIXES lib lib64)
  mark_as_advanced(TUTTI_NCCL_INCLUDE_DIR TUTTI_NCCL_LIBRARY)
  if(TUTTI_NCCL_INCLUDE_DIR AND TUTTI_NCCL_LIBRARY)
    get_filename_component(folder ${TUTTI_NCCL_LIBRARY} DIRECTORY)
    target_include_directories(tutti::nccl INTERFACE ${TUTTI_NCCL_INCLUDE_DIR})
    target_link_libraries(tutti::nccl INTERFACE ${TUTTI_NCCL_LIBRARY})
    target_link_options(tutti::nccl INTERFACE $<HOST_LINK:LINKER:-rpath=${folder}>)
  elseif(NOT tutti_FIND_QUIETLY)
    message(STATUS "tutti: NCCL was not found, so programs will look for libnccl.so.2 when they run")
  endif()
endfunction()

# `level` is that of the message if CUDA is missing. The other arguments are those of tutti_add_cuda_library.
macro(tutti_add_gpu_targets level)
  if(TUTTI_CUDA AND NOT TARGET tutti::cuda AND CMAKE_CXX_COMPILER_LOADED)
    find_package(CUDAToolkit 12 QUIET)
    if(CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE)
      tutti_add_cuda_library(${ARGN})
      tutti_add_nccl_library()
    elseif(NOT TUTTI_CUDA STREQUAL "AUTO")
      message(FATAL_ERROR "tutti: TUTTI_CUDA is on, but CUDA 12 or later was not found. Set CUDAToolkit_ROOT.")
    elseif(NOT tutti_FIND_QUIETLY)
      message(${level} "tutti: leaving out tutti::cuda and tutti::nccl, which need CUDA 12 or later")
    endif()
  endif()
endmacro()
