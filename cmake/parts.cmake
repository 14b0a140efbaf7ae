# The parts around the library: each is a folder with the packages that it needs.

option(TUTTI_WERROR "Treat warnings in tutti's own programs as errors" OFF)

# ON insists on a part and OFF leaves it out. AUTO builds it if its packages are there, and says so if they are not.
macro(tutti_add_part folder switch)
  if(NOT DEFINED ${switch})
    if(PROJECT_IS_TOP_LEVEL)
      set(${switch} AUTO CACHE STRING "Build ${folder}/: ON, OFF or AUTO")
    else()
      set(${switch} OFF CACHE STRING "Build ${folder}/: ON, OFF or AUTO")
    endif()
  endif()
  if(${switch})
    set(tutti_missing "")
    foreach(tutti_package ${ARGN})
      find_package(${tutti_package} QUIET)
      if(NOT ${tutti_package}_FOUND)
        list(APPEND tutti_missing ${tutti_package})
      endif()
    endforeach()
    if(NOT tutti_missing)
      if("${folder}" STREQUAL "tests")
        enable_testing()
      endif()
      add_subdirectory(${folder})
    elseif(${switch} STREQUAL "AUTO")
      message(WARNING "tutti: leaving out ${folder}/, which needs: ${tutti_missing}. See scripts/install-packages.")
    else()
      message(FATAL_ERROR "tutti: ${switch} is on, but these are missing: ${tutti_missing}")
    endif()
  endif()
endmacro()

# Settings for the project's own code, which never reach a program that uses the library.
function(tutti_own_target target)
  target_link_libraries(${target} PRIVATE tutti::tutti)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -Wshadow -Wconversion
                                           $<$<BOOL:${TUTTI_WERROR}>:-Werror>)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF CXX_SCAN_FOR_MODULES OFF
                                             RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin
                        UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")
endfunction()
