include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/tutti-targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/mpi.cmake)
