# tutti::compiled: the same library as tutti::tutti, with its runtime compiled once and not by each file that starts a
# communicator. It is built with the project that links it, and only then.
function(tutti_add_compiled_target headers)
  if(TARGET tutti::compiled OR NOT CMAKE_CXX_COMPILER_LOADED)
    return()
  endif()
  if(NOT tutti_compiled_type)
    set(tutti_compiled_type STATIC)
  endif()
  add_library(tutti-compiled ${tutti_compiled_type} EXCLUDE_FROM_ALL ${headers}/tutti/impl/implementation.cpp)
  add_library(tutti::compiled ALIAS tutti-compiled)
  target_link_libraries(tutti-compiled PUBLIC tutti::tutti)
  target_compile_definitions(tutti-compiled PUBLIC TUTTI_SEPARATE_COMPILATION)
  set_target_properties(tutti-compiled PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_SCAN_FOR_MODULES OFF UNITY_BUILD OFF)
  # As position-independent code, its functions could else not be inlined into each other.
  target_compile_options(tutti-compiled PRIVATE -fno-semantic-interposition)
endfunction()
