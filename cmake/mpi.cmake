# The target tutti::mpi, wherever MPI is found. An install holds this file too, and so takes the MPI of the project that
# uses it. To pick one, set MPI_CXX_COMPILER or MPI_HOME; CMAKE_DISABLE_FIND_PACKAGE_MPI skips the search.

if(NOT TARGET tutti::mpi AND CMAKE_CXX_COMPILER_LOADED)
  find_package(MPI 3 QUIET COMPONENTS CXX)
  if(TARGET MPI::MPI_CXX)
    # Global, so that a project sees it after add_subdirectory.
    add_library(tutti::mpi INTERFACE IMPORTED GLOBAL)
    target_link_libraries(tutti::mpi INTERFACE tutti::tutti MPI::MPI_CXX)
  endif()
endif()
